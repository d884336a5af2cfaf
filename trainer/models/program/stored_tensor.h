// A tensor of any type in a safetensors file: a program's data, or one of its weights.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/status.h"
#include "trainer/importer/archive/scalar_type.h"
#include "trainer/io/file.h"
#include "trainer/io/safetensors.h"

namespace weft::trainer {

class AnyStoredTensor {
 public:
  // `reader` must have a tensor of that name.
  static absl::StatusOr<AnyStoredTensor> In(const SafetensorsReader& reader, std::string_view name);

  const Shape& shape() const { return place_.shape; }
  const std::string& file() const { return place_.file; }
  DType dtype() const { return DTypeFor(type_); }
  // Such as "I64[8,128]".
  std::string Describe() const { return place_.dtype + ShapeToString(place_.shape); }

  // The elements from number `first` on, as floats or doubles.
  template <typename T>
  absl::Status Read(int64_t first, std::span<T> values) const {
    const int64_t size = ScalarBytes(type_);
    WEFT_ASSIGN_OR_RETURN(const InputFile file, InputFile::Open(place_.file));
    WEFT_ASSIGN_OR_RETURN(const std::string bytes,
                          file.Read(place_.offset + (first * size), std::ssize(values) * size));
    ReadScalars(type_, bytes.data(), values);
    return absl::OkStatus();
  }

 private:
  AnyStoredTensor(SafetensorsReader::Place place, ScalarType type)
      : place_(std::move(place)), type_(type) {}

  SafetensorsReader::Place place_;
  ScalarType type_;
};

}  // namespace weft::trainer
