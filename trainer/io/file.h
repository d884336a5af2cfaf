// Reading and writing files. Every error names the file.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace weft::trainer {

// Owns a file descriptor.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.Release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

// A regular file, open for reading. What it reads does not stay in the resident set. Thread-safe.
class InputFile {
 public:
  static absl::StatusOr<InputFile> Open(const std::string& path);

  const std::string& path() const { return path_; }
  int64_t size() const { return size_; }
  const Descriptor& descriptor() const { return descriptor_; }

  // Reads exactly `count` bytes.
  absl::Status Read(int64_t offset, int64_t count, void* destination) const;
  absl::StatusOr<std::string> Read(int64_t offset, int64_t count) const;

  // Takes a shared flock if it can. The lock lasts while this is open or a map of it is alive.
  void LockShared() const;

 private:
  friend class MappedFile;

  InputFile(std::string path, Descriptor descriptor, int64_t size)
      : path_(std::move(path)), descriptor_(std::move(descriptor)), size_(size) {}

  std::string path_;
  Descriptor descriptor_;
  int64_t size_;
};

// A file mapped read-only. It holds no descriptor, so thousands may be open. Copies share the map.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::string& path);
  static absl::StatusOr<MappedFile> Of(const InputFile& file);

  std::string_view bytes() const { return {start_.get(), size_}; }

  // Takes the pages around `part` of bytes() out of the resident set. They stay readable.
  void Evict(std::string_view part) const;

 private:
  std::shared_ptr<char> start_;
  size_t size_ = 0;
};

// A file that appears under its name only once it is whole and on disk. Until Commit, what had that
// name is untouched; without it, nothing is left behind.
class AtomicFile {
 public:
  // The umask applies to `mode`.
  static absl::StatusOr<AtomicFile> Create(const std::string& path, int mode = 0666);

  AtomicFile(AtomicFile&&) = default;
  AtomicFile& operator=(AtomicFile&&) = delete;
  ~AtomicFile();

  const std::string& path() const { return path_; }
  absl::Status Append(std::string_view bytes);
  // Replaces bytes that were appended.
  absl::Status Overwrite(int64_t offset, std::string_view bytes);
  absl::Status Commit();

 private:
  AtomicFile(std::string path, std::string partial_path, Descriptor descriptor)
      : path_(std::move(path)),
        partial_path_(std::move(partial_path)),
        descriptor_(std::move(descriptor)) {}

  std::string path_;
  std::string partial_path_;
  Descriptor descriptor_;
  int64_t size_ = 0;
};

// Writes all of `bytes`. `path` is for errors.
absl::Status WriteAt(const Descriptor& file, const std::string& path, int64_t offset,
                     std::string_view bytes);

// Writes a whole file atomically.
absl::Status WriteFile(const std::string& path, std::string_view contents);

// Before Weft writes a file that the user named: fails unless `path` is new, empty, or a file whose
// contents `is_own` recognises as an earlier output.
absl::Status CheckReplaceable(const std::string& path,
                              absl::FunctionRef<bool(std::string_view contents)> is_own);

// A name beside `path`, for work in progress, that no other thread or process will pick.
std::string PartialPath(std::string_view path);

}  // namespace weft::trainer
