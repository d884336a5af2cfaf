#include "trainer/models/folder/export_mark.h"

#include "autograd/base/status.h"
#include "trainer/io/checksum.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"

namespace weft::trainer {

absl::StatusOr<FileStamp> FileStamp::Of(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  return FileStamp{std::ssize(file.bytes()), ChecksumOf(file)};
}

std::optional<ExportMark> ExportMark::In(const std::string& folder) {
  const Json json = ReadJsonObject(JoinPath(folder, run_files::kExportMark)).value_or(Json());
  const Json::Object* files = FieldOf(json, "files").object();
  if (files == nullptr) return std::nullopt;
  ExportMark mark = {.step = FieldOf(json, "step").integer()};
  if (const std::string* dtype = FieldOf(json, "dtype").string()) mark.dtype = *dtype;
  for (const auto& [name, stamp] : *files) {
    mark.files[name] = {FieldOf(stamp, "bytes").integer().value_or(-1),
                        FieldOf(stamp, "crc32c").integer().value_or(-1)};
  }
  return mark;
}

absl::Status WriteExportMark(const std::string& folder, std::span<const std::string> names,
                             std::optional<int64_t> step, std::string_view dtype) {
  Json::Object files;
  for (const std::string& name : names) {
    WEFT_ASSIGN_OR_RETURN(const FileStamp stamp, FileStamp::Of(JoinPath(folder, name)));
    files.emplace_back(name, Json::Object{{"bytes", stamp.bytes}, {"crc32c", stamp.crc32c}});
  }
  const Json json =
      Json::Object{{"step", step ? Json(*step) : Json()}, {"dtype", dtype}, {"files", files}};
  return WriteFile(JoinPath(folder, run_files::kExportMark), json.Dump(2) + "\n");
}

}  // namespace weft::trainer
