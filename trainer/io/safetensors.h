// Reads and writes safetensors files, which hold a JSON header and then the tensors' bytes.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/stored_type.h"

namespace weft::trainer {

struct NamedShape {
  std::string name;
  Shape shape;
  StoredType type = StoredType::kFloat32;

  int64_t bytes() const;
};

// Reads F32, F16 and BF16 tensors as float32. Others may be present, but not read. Thread-safe.
// It holds up to 32 files open, so those may be moved, replaced or removed meanwhile.
class SafetensorsReader {
 public:
  // `path` is a .safetensors file, or the .json index of several. Checks every header.
  static absl::StatusOr<SafetensorsReader> Open(const std::string& path);

  std::vector<std::string> Names() const;  // Sorted.
  bool Contains(std::string_view name) const { return tensors_.contains(name); }

  // Fails unless the tensor is there and can be read.
  absl::StatusOr<Shape> ShapeOf(std::string_view name) const;

  // Where a tensor of any type lies. Absent if there is none of that name.
  struct Place {
    std::string file;
    int64_t offset;
    std::string dtype;  // As the header spells it, such as "I64".
    Shape shape;
  };
  std::optional<Place> PlaceOf(std::string_view name) const;

  std::optional<StoredType> TypeOf(std::string_view name) const;

  // Reads just `window` of a tensor into `values`, which has the window's size. With `view`, the
  // window is one of the tensor reshaped to that. Fails if its file has been written to.
  absl::Status Read(std::string_view name, const Window& window, std::span<float> values,
                    std::optional<ShapeView> view = std::nullopt) const;

 private:
  struct Tensor {
    std::string dtype;
    Shape shape;
    size_t file;     // Which of files_.
    int64_t offset;  // Bytes from the start of the file.
  };

  struct File {
    std::string path;
    int64_t written_at;
    std::shared_ptr<const InputFile> held;  // Or null, and each read opens it.
  };

  absl::Status AddFile(const std::string& path);
  absl::Status AddIndexedFiles();

  std::string path_;
  std::vector<File> files_;
  std::map<std::string, Tensor, std::less<>> tensors_;
};

// Writes tensors without holding them: the header first, then their values in order.
class SafetensorsWriter {
 public:
  static absl::StatusOr<SafetensorsWriter> Create(const std::string& path,
                                                  std::span<const NamedShape> tensors);

  // Writes some or all of the values that the next tensor still lacks, rounded to its type. A value
  // that is too large for that is an error.
  absl::Status Append(std::span<const float> values);

  // Gives the file its name, once every tensor is written.
  absl::Status Commit();

 private:
  SafetensorsWriter(AtomicFile file, std::span<const NamedShape> tensors)
      : file_(std::move(file)), tensors_(tensors.begin(), tensors.end()) {}

  AtomicFile file_;
  std::vector<NamedShape> tensors_;
  size_t written_ = 0;
  int64_t values_written_ = 0;  // Of the next tensor.
};

}  // namespace weft::trainer
