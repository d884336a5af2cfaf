#include "trainer/io/safetensors_header.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>

#include "autograd/base/status.h"

namespace weft::trainer {
namespace {

static_assert(std::endian::native == std::endian::little, "no bytes are swapped");

constexpr int64_t kLengthBytes = 8;
constexpr uint64_t kMaxHeaderBytes = 100'000'000;
constexpr size_t kMaxAxes = 32;

std::optional<Shape> ToSizes(const Json& list) {
  if (list.array() == nullptr) return std::nullopt;
  Shape sizes;
  for (const Json& item : *list.array()) {
    sizes.push_back(item.integer().value_or(-1));
    if (sizes.back() < 0) return std::nullopt;
  }
  return sizes;
}

absl::StatusOr<ListedTensor> ParseEntry(const std::string& name, const Json& json) {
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
  ListedTensor entry{name, *dtype, *shape, offsets->front(), offsets->back()};
  double bound = 1;
  for (const int64_t extent : entry.shape) bound *= std::max(static_cast<double>(extent), 1.0);
  const std::optional<int64_t> element_bytes = SafetensorsElementBytes(entry.dtype);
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

// Also checks that the tensors exactly cover the `data_bytes` that follow the header.
absl::StatusOr<std::vector<ListedTensor>> ParseHeader(std::string_view text, int64_t data_bytes) {
  const absl::StatusOr<Json> header = ParseJson(text);
  WEFT_RETURN_IF_ERROR(WithContext(header.status(), "header"));
  if (header->object() == nullptr) return InvalidArgument("the header is not a JSON object");
  std::vector<ListedTensor> entries;
  for (const auto& [name, json] : *header->object()) {
    if (name != kSafetensorsMetadataKey) {
      WEFT_ASSIGN_OR_RETURN(entries.emplace_back(), ParseEntry(name, json));
    } else if (!json.is_null() && !IsObjectOfStrings(json)) {
      return InvalidArgument(kSafetensorsMetadataKey, ": expected an object of strings, found ",
                             json.Brief());
    }
  }
  std::ranges::sort(entries, {}, [](const ListedTensor& e) { return std::pair(e.begin, e.end); });
  int64_t end = 0;
  for (const ListedTensor& entry : entries) {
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

absl::StatusOr<std::string> ReadHeaderText(const InputFile& file) {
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

}  // namespace

std::optional<int64_t> SafetensorsElementBytes(std::string_view dtype) {
  if (dtype == "BOOL" || dtype == "U8" || dtype == "I8" || dtype.starts_with("F8_")) return 1;
  if (dtype == "F16" || dtype == "BF16" || dtype == "U16" || dtype == "I16") return 2;
  if (dtype == "F32" || dtype == "U32" || dtype == "I32") return 4;
  if (dtype == "F64" || dtype == "U64" || dtype == "I64") return 8;
  return std::nullopt;
}

absl::StatusOr<SafetensorsContents> ReadSafetensorsHeader(const InputFile& file) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadHeaderText(file));
  const int64_t data_start = kLengthBytes + std::ssize(text);
  absl::StatusOr<std::vector<ListedTensor>> tensors = ParseHeader(text, file.size() - data_start);
  WEFT_RETURN_IF_ERROR(WithContext(tensors.status(), file.path()));
  return SafetensorsContents{data_start, *std::move(tensors)};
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

}  // namespace weft::trainer
