#include "trainer/io/safetensors.h"

#include <sys/stat.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <set>

#include "autograd/base/status.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read as they lie");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr size_t kMaxAxes = 32;
constexpr size_t kMaxHeldFiles = 32;  // A model may have more than a process may open.
constexpr std::string_view kMetadataKey = "__metadata__";

// In the order of StoredType.
using TypeNames = std::array<std::string_view, 5>;
constexpr TypeNames kHeaderTypeNames = {"F32", "BF16", "F16", "I64", "BOOL"};
constexpr TypeNames kConfigTypeNames = {"float32", "bfloat16", "float16", "int64", "bool"};

// Finds only the types of floats.
std::optional<StoredType> FindType(const TypeNames& names, std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found - names.begin() >= static_cast<int>(StoredType::kInt64)) return std::nullopt;
  return static_cast<StoredType>(found - names.begin());
}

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

// Nothing for a type that is unknown, or smaller than a byte.
std::optional<int64_t> ElementBytes(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype.starts_with("F8_")) return 1;
  if (dtype == "F16" || dtype == "BF16" || dtype == "U16" || dtype == "I16") return 2;
  if (dtype == "F32" || dtype == "U32" || dtype == "I32") return 4;
  if (dtype == "F64" || dtype == "U64" || dtype == "I64") return 8;
  return std::nullopt;
}

float F16ToFloat(uint16_t bits) {
  // With its bits shifted into a float's, a float16 is wrong only by a constant factor, even if it
  // is subnormal.
  const uint32_t magnitude = static_cast<uint32_t>(bits & 0x7FFF) << 13;
  const bool is_finite = (bits & 0x7C00) != 0x7C00;
  const float value = is_finite ? std::bit_cast<float>(magnitude) * 0x1p112F
                                : std::bit_cast<float>(magnitude | 0x7F800000U);
  return (bits & 0x8000) != 0 ? -value : value;
}

// Rounds to the nearest, ties to even.
uint16_t FloatToF16(float value) {
  const uint32_t sign = std::signbit(value) ? 0x8000 : 0;
  const float magnitude = std::abs(value);
  if (std::isnan(value)) return 0x7E00;
  if (magnitude < 0x1p-14F)
    return sign | static_cast<uint32_t>(std::nearbyint(magnitude * 0x1p24F));
  const uint32_t bits = std::bit_cast<uint32_t>(magnitude * 0x1p-112F);
  return sign | std::min((bits + 0xFFF + (bits >> 13 & 1)) >> 13, 0x7C00U);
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

std::optional<Shape> ToSizes(const Json& list) {
  if (list.array() == nullptr) return std::nullopt;
  Shape sizes;
  for (const Json& item : *list.array()) {
    sizes.push_back(item.integer().value_or(-1));
    if (sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

// One tensor of a header. Its bytes are [begin, end) of the data.
struct Entry {
  std::string name;
  std::string dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

absl::StatusOr<Entry> ParseEntry(const std::string& name, const Json& json) {
  const std::string* dtype = FieldOf(json, "dtype").string();
  const std::optional<Shape> shape = ToSizes(FieldOf(json, "shape"));
  const std::optional<Shape> offsets = ToSizes(FieldOf(json, "data_offsets"));
  if (dtype == nullptr || !shape || !offsets || offsets->size() != 2 ||
      offsets->front() > offsets->back()) {
    return InvalidArgument("tensor ", name, ": expected a dtype, a shape and two data_offsets, ",
                           "found ", json.Brief());
  }
  if (shape->size() > kMaxAxes)
    return InvalidArgument("tensor ", name, ": has more than ", kMaxAxes, " axes");
  Entry entry{name, *dtype, *shape, offsets->front(), offsets->back()};
  double bound = 1;
  for (const int64_t extent : entry.shape) bound *= std::max(static_cast<double>(extent), 1.0);
  const std::optional<int64_t> element_bytes = ElementBytes(entry.dtype);
  if (bound > 0x1p59 ||
      (element_bytes && NumElements(entry.shape) * *element_bytes != entry.end - entry.begin)) {
    return InvalidArgument("tensor ", name, ": ", entry.dtype, ShapeToString(entry.shape),
                           " does not match the ", entry.end - entry.begin, " bytes it is given");
  }
  return entry;
}

bool IsObjectOfStrings(const Json& json) {
  return json.object() != nullptr && std::ranges::all_of(*json.object(), [](const auto& member) {
           return member.second.string() != nullptr;
         });
}

// Checks that the tensors tile the `data_bytes` that follow the header.
absl::StatusOr<std::vector<Entry>> ParseHeader(std::string_view text, int64_t data_bytes) {
  const absl::StatusOr<Json> header = ParseJson(text);
  WEFT_RETURN_IF_ERROR(WithContext(header.status(), "header"));
  if (header->object() == nullptr) return InvalidArgument("the header is not a JSON object");
  std::vector<Entry> entries;
  for (const auto& [name, json] : *header->object()) {
    if (name != kMetadataKey) {
      WEFT_ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry(name, json));
    } else if (!json.is_null() && !IsObjectOfStrings(json)) {
      return InvalidArgument(kMetadataKey, ": expected an object of strings, found ", json.Brief());
    }
  }
  std::ranges::sort(entries, {}, [](const Entry& e) { return std::pair(e.begin, e.end); });
  int64_t end = 0;
  for (const Entry& entry : entries) {
    if (entry.begin != end) {
      return InvalidArgument("tensor ", entry.name, ": starts at byte ", entry.begin,
                             " of the data, but the one before ends at ", end);
    }
    end = entry.end;
    if (end > data_bytes) {
      return InvalidArgument("is cut off in tensor ", entry.name, ": it has ", data_bytes, " of ",
                             entries.back().end, " bytes of data");
    }
  }
  if (end < data_bytes)
    return InvalidArgument("has ", data_bytes - end, " bytes after its tensors");
  return entries;
}

absl::StatusOr<std::string> ReadHeader(const InputFile& file) {
  if (file.size() == 0) return InvalidArgument(file.path(), ": is empty");
  uint64_t length = 0;
  WEFT_RETURN_IF_ERROR(file.Read(0, kLengthBytes, &length));
  if (length > kMaxHeaderBytes) {
    return InvalidArgument(file.path(), ": is not a safetensors file: it starts with a header ",
                           "length of ", length, ", and the limit is ", kMaxHeaderBytes);
  }
  if (std::cmp_greater(length, file.size() - kLengthBytes))
    return InvalidArgument(file.path(), ": is cut off in its header of ", length, " bytes");
  return file.Read(kLengthBytes, static_cast<int64_t>(length));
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

int64_t NamedShape::bytes() const {
  return NumElements(shape) * *ElementBytes(kHeaderTypeNames[static_cast<int>(type)]);
}

std::string_view NameOf(StoredType type) { return kConfigTypeNames[static_cast<int>(type)]; }

std::optional<StoredType> StoredTypeNamed(std::string_view name) {
  return FindType(kConfigTypeNames, name);
}

absl::StatusOr<SafetensorsReader> SafetensorsReader::Open(const std::string& path) {
  SafetensorsReader reader;
  reader.path_ = path;
  WEFT_RETURN_IF_ERROR(ExtensionOf(path) == ".json" ? reader.AddIndexedFiles()
                                                    : reader.AddFile(path));
  return reader;
}

absl::Status SafetensorsReader::AddFile(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const auto file, OpenShared(path));
  WEFT_ASSIGN_OR_RETURN(const std::string header, ReadHeader(*file));
  const int64_t data_start = kLengthBytes + std::ssize(header);
  const absl::StatusOr<std::vector<Entry>> entries = ParseHeader(header, file->size() - data_start);
  WEFT_RETURN_IF_ERROR(WithContext(entries.status(), path));
  for (const Entry& entry : *entries) {
    const auto [tensor, is_new] = tensors_.try_emplace(
        entry.name, Tensor{entry.dtype, entry.shape, files_.size(), data_start + entry.begin});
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
  return found == tensors_.end() ? std::nullopt : FindType(kHeaderTypeNames, found->second.dtype);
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

Json SafetensorsEntry(std::string_view dtype, ShapeView shape, int64_t begin, int64_t end) {
  return Json::Object{{"dtype", dtype},
                      {"shape", Json::Array(shape.begin(), shape.end())},
                      {"data_offsets", Json::Array{begin, end}}};
}

std::string SafetensorsHeader(Json::Object entries) {
  std::string json = Json(std::move(entries)).Dump();
  json.resize(CeilDiv(std::ssize(json), 8) * 8, ' ');  // Aligns the data for readers that map it.
  const auto length = std::bit_cast<std::array<char, kLengthBytes>>(uint64_t{json.size()});
  return std::string(length.begin(), length.end()) + json;
}

absl::StatusOr<SafetensorsWriter> SafetensorsWriter::Create(const std::string& path,
                                                            std::span<const NamedShape> tensors) {
  // Older versions of `transformers` insist on this metadata.
  Json::Object entries = {{std::string(kMetadataKey), Json::Object{{"format", "pt"}}}};
  std::set<std::string_view> names = {kMetadataKey};
  int64_t end = 0;
  for (const NamedShape& tensor : tensors) {
    const auto& [name, shape, type] = tensor;
    if (!names.insert(name).second) return InvalidArgument(path, ": ", name, " is given twice");
    const int64_t begin = std::exchange(end, end + tensor.bytes());
    entries.emplace_back(
        name, SafetensorsEntry(kHeaderTypeNames[static_cast<int>(type)], shape, begin, end));
  }
  WEFT_ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(path));
  WEFT_RETURN_IF_ERROR(file.Append(SafetensorsHeader(std::move(entries))));
  return SafetensorsWriter(std::move(file), tensors);
}

absl::Status SafetensorsWriter::Append(std::span<const float> values) {
  if (written_ == tensors_.size()) {
    return InvalidArgument(file_.path(), ": all ", written_, " tensors are already written");
  }
  const auto& [name, shape, type] = tensors_[written_];
  const int64_t total = values_written_ + std::ssize(values);
  if (total > NumElements(shape)) {
    return InvalidArgument(file_.path(), ": tensor ", name, " has shape ", ShapeToString(shape),
                           ", but got ", total, " values");
  }
  std::span<const std::byte> bytes = std::as_bytes(values);
  std::vector<uint16_t> halves;
  std::vector<int64_t> integers;
  std::vector<uint8_t> truths;
  if (type == StoredType::kInt64) {
    integers.assign(values.begin(), values.end());
    bytes = std::as_bytes(std::span(integers));
  } else if (type == StoredType::kBool) {
    truths.assign(values.begin(), values.end());
    bytes = std::as_bytes(std::span(truths));
  } else if (type != StoredType::kFloat32) {
    halves.resize(values.size());
    std::ranges::transform(values, halves.begin(),
                           type == StoredType::kFloat16 ? FloatToF16 : FloatToBF16);
    bytes = std::as_bytes(std::span(halves));
  }
  for (size_t i = 0; type == StoredType::kFloat16 && i < values.size(); ++i) {
    if (std::isfinite(values[i]) && std::isinf(F16ToFloat(halves[i]))) {
      return InvalidArgument("tensor ", name, " holds ", values[i],
                             ", which is too large for float16; use bfloat16");
    }
  }
  WEFT_RETURN_IF_ERROR(file_.Append({reinterpret_cast<const char*>(bytes.data()), bytes.size()}));
  values_written_ = total < NumElements(shape) ? total : 0;
  if (total == NumElements(shape)) ++written_;
  return absl::OkStatus();
}

absl::Status SafetensorsWriter::Commit() {
  if (written_ < tensors_.size()) {
    return InvalidArgument(file_.path(), ": tensor ", tensors_[written_].name, " is not written");
  }
  return file_.Commit();
}

}  // namespace weft::trainer
