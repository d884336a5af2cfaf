// Element types, shapes and the kinds of reduction.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/container/inlined_vector.h"
#include "absl/types/span.h"

namespace weft {

enum class DType : uint8_t { kF32, kBF16, kI32, kBool };

struct DTypeInfo {
  std::string_view name;       // In graphs.
  std::string_view long_name;  // In run files and reports.
  int64_t bytes;
  bool is_float;
};

// In the order of `DType`. A new type needs a row here, a codec in types.cc, and kernels.
inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {"f32", "float32", 4, true},
    {"bf16", "bfloat16", 2, true},
    {"i32", "int32", 4, false},
    {"bool", "bool", 1, false},
});

constexpr const DTypeInfo& InfoOf(DType dtype) { return kDTypes[static_cast<size_t>(dtype)]; }
constexpr std::string_view DTypeName(DType dtype) { return InfoOf(dtype).name; }
constexpr int64_t SizeOf(DType dtype) { return InfoOf(dtype).bytes; }
constexpr bool IsFloat(DType dtype) { return InfoOf(dtype).is_float; }
std::optional<DType> DTypeFromName(std::string_view name);

// One element of an array of any type, for code that need not be fast. Writing rounds a float to
// the nearest, and truncates and clamps an integer.
double ReadElement(DType dtype, const void* array, int64_t index = 0);
void WriteElement(DType dtype, double value, void* array, int64_t index = 0);

// bfloat16 is the upper half of a float32. Narrowing rounds to the nearest, ties to even.
uint16_t FloatToBF16(float value);
float BF16ToFloat(uint16_t bits);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// Extents, offsets or axis numbers, outermost first. All tensors are dense and row-major.
using Shape = absl::InlinedVector<int64_t, 5>;
using ShapeView = absl::Span<const int64_t>;

int64_t NumElements(ShapeView shape);
Shape RowMajorStrides(ShapeView shape);
std::string ShapeToString(ShapeView shape);  // "[2,3]"

struct TensorType {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t bytes() const { return NumElements(shape) * SizeOf(dtype); }
  std::string ToString() const;  // "f32[2,3]"
  bool operator==(const TensorType&) const = default;
};

inline TensorType F32(ShapeView shape) { return {DType::kF32, Shape(shape.begin(), shape.end())}; }
inline TensorType I32(ShapeView shape) { return {DType::kI32, Shape(shape.begin(), shape.end())}; }

// How the parts of a value combine into the whole.
enum class Reduction : uint8_t { kSum, kMax, kMin, kLogSumExp };

std::string_view ReductionName(Reduction reduction);
std::optional<Reduction> ReductionFromName(std::string_view name);
double ReductionIdentity(Reduction reduction);
double Combine(Reduction reduction, double a, double b);

std::string BytesToString(int64_t bytes);  // "1.5 GiB"

}  // namespace weft
