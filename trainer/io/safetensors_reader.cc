#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/safetensors.h"
#include "trainer/io/safetensors_header.h"

namespace weft::trainer {
namespace {

constexpr size_t kMaxHeldFiles = 32;  // A model may have more than a process may open.

// In nanoseconds.
int64_t WrittenAt(const InputFile& file) {
  struct stat info{};
  fstat(file.descriptor().get(), &info);
  return (info.st_mtim.tv_sec * 1'000'000'000) + info.st_mtim.tv_nsec;
}

absl::StatusOr<std::shared_ptr<const InputFile>> OpenShared(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(InputFile file, InputFile::Open(path));
  return std::make_shared<const InputFile>(std::move(file));
}

absl::Status ReadFloats(const InputFile& file, std::string_view dtype, int64_t tensor_offset,
                        int64_t first, std::span<float> values) {
  const int64_t count = std::ssize(values);
  if (dtype == "F32") return file.Read(tensor_offset + (4 * first), 4 * count, values.data());
  std::array<uint16_t, 16384> halves;
  for (int64_t done = 0; done < count; done += std::ssize(halves)) {
    const int64_t size = std::min(count - done, std::ssize(halves));
    WEFT_RETURN_IF_ERROR(file.Read(tensor_offset + (2 * (first + done)), 2 * size, halves.data()));
    // Spelled out, so that the loop is vectorized: a large model has billions of values.
    if (dtype == "BF16") {
      for (int64_t i = 0; i < size; ++i)
        values[done + i] = std::bit_cast<float>(uint32_t{halves[i]} << 16);
    } else {
      std::ranges::transform(std::span(halves).first(size), values.begin() + done, F16ToFloat);
    }
  }
  return absl::OkStatus();
}

bool Fits(const Window& window, ShapeView shape) {
  if (window.shape.size() != shape.size() || window.offset.size() != shape.size()) return false;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const int64_t offset = window.offset[axis];
    const int64_t extent = window.shape[axis];
    if (offset < 0 || extent < 0 || (extent > 0 && extent > shape[axis] - offset)) return false;
  }
  return true;
}

}  // namespace

absl::StatusOr<SafetensorsReader> SafetensorsReader::Open(const std::string& path) {
  SafetensorsReader reader;
  reader.path_ = path;
  WEFT_RETURN_IF_ERROR(ExtensionOf(path) == ".json" ? reader.AddIndexedFiles()
                                                    : reader.AddFile(path));
  return reader;
}

absl::Status SafetensorsReader::AddFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const auto file, OpenShared(path));
  WEFT_ASSIGN_OR_RETURN(const SafetensorsContents contents, ReadSafetensorsHeader(*file));
  for (const ListedTensor& entry : contents.tensors) {
    const auto [tensor, is_new] = tensors_.try_emplace(
        entry.name,
        Tensor{entry.dtype, entry.shape, files_.size(), contents.data_start + entry.begin});
    if (!is_new) {
      return InvalidArgument(path, ": tensor ", entry.name, " is also in ",
                             files_[tensor->second.file].path);
    }
  }
  files_.push_back({path, WrittenAt(*file), files_.size() < kMaxHeldFiles ? file : nullptr});
  return absl::OkStatus();
}

absl::Status SafetensorsReader::AddIndexedFiles() {
  WEFT_ASSIGN_OR_RETURN(const Json index, ReadJsonObject(path_));
  const Json::Object* map = FieldOf(index, "weight_map").object();
  if (map == nullptr) {
    return InvalidArgument(path_, ": has no weight_map object");
  }
  std::set<std::string> opened;
  for (const auto& [name, file] : *map) {
    if (file.string() == nullptr) {
      return InvalidArgument(path_, ": tensor ", name, ": expected a file, found ", file.Brief());
    }
    const std::string path = JoinPath(FolderOf(path_), *file.string());
    if (opened.insert(path).second) WEFT_RETURN_IF_ERROR(AddFile(path));
    if (!Contains(name)) {
      return InvalidArgument(path, ": has no tensor ", name, ", though the index says so");
    }
  }
  return absl::OkStatus();
}

std::vector<std::string> SafetensorsReader::Names() const {
  std::vector<std::string> names;
  names.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) names.push_back(name);
  return names;
}

absl::StatusOr<Shape> SafetensorsReader::ShapeOf(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return InvalidArgument(path_, ": has no tensor ", name);
  const Tensor& tensor = found->second;
  if (!TypeOf(name)) {
    return InvalidArgument(files_[tensor.file].path, ": tensor ", name, " is ", tensor.dtype,
                           "; only F32, F16 and BF16 can be read");
  }
  return tensor.shape;
}

std::optional<SafetensorsReader::Place> SafetensorsReader::PlaceOf(std::string_view name) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) return std::nullopt;
  const Tensor& tensor = found->second;
  return Place{files_[tensor.file].path, tensor.offset, tensor.dtype, tensor.shape};
}

std::optional<StoredType> SafetensorsReader::TypeOf(std::string_view name) const {
  const auto found = tensors_.find(name);
  return found == tensors_.end() ? std::nullopt : StoredTypeInHeader(found->second.dtype);
}

absl::Status SafetensorsReader::Read(std::string_view name, const Window& window,
                                     std::span<float> values, std::optional<ShapeView> view) const {
  WEFT_ASSIGN_OR_RETURN(const Shape stored, ShapeOf(name));
  const ShapeView shape = view.value_or(stored);
  if (NumElements(shape) != NumElements(stored) || !Fits(window, shape) ||
      window.size() != std::ssize(values)) {
    return InvalidArgument(path_, ": tensor ", name, " has shape ", ShapeToString(stored),
                           "; cannot read ", ShapeToString(window.shape), " at ",
                           ShapeToString(window.offset), " into ", values.size(), " values");
  }
  const Tensor& tensor = tensors_.find(name)->second;
  const auto& [path, written_at, held] = files_[tensor.file];
  WEFT_ASSIGN_OR_RETURN(const auto file, held != nullptr ? held : OpenShared(path));
  if (WrittenAt(*file) != written_at)
    return absl::FailedPreconditionError(absl::StrCat(path, ": has changed while in use"));
  absl::Status status;
  ForEachSharedRun(Window::Whole(shape), window, [&](int64_t from, int64_t to, int64_t length) {
    if (!status.ok()) return;
    status = ReadFloats(*file, tensor.dtype, tensor.offset, from, values.subspan(to, length));
  });
  return status;
}

}  // namespace weft::trainer
