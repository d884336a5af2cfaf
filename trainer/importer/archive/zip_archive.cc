#include "trainer/importer/archive/zip_archive.h"

#include <mutex>
#include <utility>

#include "absl/strings/match.h"
#include "autograd/base/status.h"
#include "miniz.h"

namespace weft::trainer {

struct ZipArchive::Directory {
  Directory() = default;
  Directory(const Directory&) = delete;
  Directory& operator=(const Directory&) = delete;
  ~Directory() { mz_zip_reader_end(&zip); }

  absl::Status Error(std::string_view what) {
    // miniz records no cause for some failures to inflate.
    const mz_zip_error error = mz_zip_get_last_error(&zip);
    if (error == MZ_ZIP_NO_ERROR) return InvalidArgument(what);
    return InvalidArgument(what, ": ", mz_zip_get_error_string(error));
  }

  MappedFile file;
  Entries entries;
  std::mutex mutex;  // miniz keeps its latest error in `zip`.
  mz_zip_archive zip{};
};

absl::StatusOr<ZipArchive> ZipArchive::Open(const std::string& path) {
  ZipArchive archive;
  archive.directory_ = std::make_shared<Directory>();
  Directory& directory = *archive.directory_;
  WEFT_ASSIGN_OR_RETURN(directory.file, MappedFile::Open(path));
  const std::string_view bytes = directory.file.bytes();
  if (mz_zip_reader_init_mem(&directory.zip, bytes.data(), bytes.size(),
                             MZ_ZIP_FLAG_DO_NOT_SORT_CENTRAL_DIRECTORY) == 0) {
    return directory.Error(absl::StrCat(path, ": is cut off, or is not a zip archive"));
  }
  const uint32_t count = mz_zip_reader_get_num_files(&directory.zip);
  if (count > kMostEntries) return InvalidArgument(path, ": has over ", kMostEntries, " entries");
  for (uint32_t index = 0; index < count; ++index) {
    mz_zip_archive_file_stat stat;
    if (mz_zip_reader_file_stat(&directory.zip, index, &stat) == 0 ||
        !std::in_range<int64_t>(stat.m_uncomp_size)) {
      return directory.Error(absl::StrCat(path, ": is damaged"));
    }
    directory.entries[stat.m_filename] = {static_cast<int64_t>(stat.m_uncomp_size), stat.m_crc32,
                                          index, stat.m_method != 0};
  }
  return archive;
}

int64_t ZipArchive::CountEntries(std::string_view bytes, std::string_view part) {
  Directory nested;
  if (mz_zip_reader_init_mem(&nested.zip, bytes.data(), bytes.size(), 0) == 0) return 0;
  int64_t count = 0;
  mz_zip_archive_file_stat stat;
  for (uint32_t index = 0; mz_zip_reader_file_stat(&nested.zip, index, &stat) != 0; ++index)
    count += absl::StrContains(stat.m_filename, part) ? 1 : 0;
  return count;
}

const ZipArchive::Entries& ZipArchive::entries() const { return directory_->entries; }

absl::Status ZipArchive::Read(std::string_view name, Checksum checksum,
                              absl::FunctionRef<absl::Status(std::string_view)> use) const {
  const auto found = entries().find(name);
  if (found == entries().end()) return InvalidArgument("has no entry ", name);
  const Entry& entry = found->second;
  Directory& directory = *directory_;
  std::unique_lock lock(directory.mutex);
  if (entry.is_compressed) {
    if (entry.size > kMostInflatedBytes)
      return InvalidArgument(name, ": unpacks to over 1 GiB; store it without compression");
    std::string bytes(entry.size, '\0');
    if (mz_zip_reader_extract_to_mem(&directory.zip, entry.index, bytes.data(), bytes.size(), 0) ==
        0)
      return directory.Error(absl::StrCat(name, ": is damaged"));
    lock.unlock();
    return use(bytes);
  }
  // For an archive in memory, miniz gives the callback the stored bytes in place, in one call.
  std::string_view bytes;
  const auto take = [](void* view, mz_uint64, const void* start, size_t size) {
    *static_cast<std::string_view*>(view) = {static_cast<const char*>(start), size};
    return size;
  };
  if (mz_zip_reader_extract_to_callback(&directory.zip, entry.index, take, &bytes,
                                        MZ_ZIP_FLAG_COMPRESSED_DATA) == 0 ||
      std::ssize(bytes) != entry.size) {
    return directory.Error(absl::StrCat(name, ": is damaged"));
  }
  lock.unlock();
  if (checksum == Checksum::kCheck &&
      mz_crc32(MZ_CRC32_INIT, reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size()) !=
          entry.crc) {
    return InvalidArgument(name, ": is damaged: its checksum is wrong");
  }
  absl::Status status = use(bytes);
  if (!bytes.empty()) directory.file.Evict(bytes);
  return status;
}

}  // namespace weft::trainer
