#include "trainer/models/program/stored_tensor.h"

#include <array>
#include <utility>

namespace weft::trainer {

absl::StatusOr<AnyStoredTensor> AnyStoredTensor::In(const SafetensorsReader& reader,
                                                    std::string_view name) {
  using enum ScalarType;
  constexpr auto kTypes =
      std::to_array<std::pair<std::string_view, ScalarType>>({{"F64", kFloat64},
                                                              {"F32", kFloat32},
                                                              {"F16", kFloat16},
                                                              {"BF16", kBFloat16},
                                                              {"I64", kInt64},
                                                              {"I32", kInt32},
                                                              {"I16", kInt16},
                                                              {"I8", kInt8},
                                                              {"U8", kUint8},
                                                              {"BOOL", kBool}});
  const SafetensorsReader::Place place = reader.PlaceOf(name).value();
  for (const auto& [spelling, type] : kTypes) {
    if (place.dtype == spelling) return AnyStoredTensor(place, type);
  }
  return InvalidArgument(place.file, ": tensor ", name, " is ", Json(place.dtype).Brief(),
                         ", which Weft cannot read");
}

}  // namespace weft::trainer
