// The start of a safetensors file: a length in 8 bytes, and then that many bytes of JSON which give
// each tensor's type, shape and place in the data that follows.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// The one key of a header that does not name a tensor.
inline constexpr std::string_view kSafetensorsMetadataKey = "__metadata__";

// The size of an element of a type such as "BF16". Absent if it is unknown, or less than a byte.
std::optional<int64_t> SafetensorsElementBytes(std::string_view dtype);

// One tensor that a header lists. It takes bytes [begin, end) of the data.
struct ListedTensor {
  std::string name;
  std::string dtype;
  Shape shape;
  int64_t begin;
  int64_t end;
};

struct SafetensorsContents {
  int64_t data_start;  // In bytes from the start of the file.
  std::vector<ListedTensor> tensors;
};

// Fails unless the tensors cover the rest of the file exactly, with no gap or overlap.
absl::StatusOr<SafetensorsContents> ReadSafetensorsHeader(const InputFile& file);

// Describes a tensor that takes bytes [begin, end) of the data.
Json SafetensorsEntry(std::string_view dtype, ShapeView shape, int64_t begin, int64_t end);

// All that comes before the data, given each tensor's entry by name.
std::string SafetensorsHeader(Json::Object entries);

}  // namespace weft::trainer
