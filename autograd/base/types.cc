#include "autograd/base/types.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, 4> kDTypeNames = {"f32", "bf16", "i32", "bool"};
constexpr std::array<int64_t, 4> kDTypeSizes = {4, 2, 4, 1};
constexpr std::array<std::string_view, 4> kReductionNames = {"sum", "max", "min", "logsumexp"};

template <typename Enum>
std::optional<Enum> FromName(absl::Span<const std::string_view> names, std::string_view name) {
  const auto* found = std::ranges::find(names, name);
  if (found == names.end()) return std::nullopt;
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string_view DTypeName(DType dtype) { return kDTypeNames[static_cast<int>(dtype)]; }

std::optional<DType> DTypeFromName(std::string_view name) {
  return FromName<DType>(kDTypeNames, name);
}

int64_t SizeOf(DType dtype) { return kDTypeSizes[static_cast<int>(dtype)]; }

uint16_t FloatToBF16(float value) {
  if (std::isnan(value)) return 0x7fc0;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7fff + ((bits >> 16) & 1)) >> 16);
}

float BF16ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

int64_t NumElements(ShapeView shape) {
  int64_t count = 1;
  for (const int64_t extent : shape) count *= extent;
  return count;
}

Shape RowMajorStrides(ShapeView shape) {
  Shape strides(shape.size(), 1);
  for (size_t axis = shape.size(); axis > 1; --axis) {
    strides[axis - 2] = strides[axis - 1] * shape[axis - 1];
  }
  return strides;
}

std::string ShapeToString(ShapeView shape) {
  return absl::StrCat("[", absl::StrJoin(shape, ","), "]");
}

std::string TensorType::ToString() const {
  return absl::StrCat(DTypeName(dtype), ShapeToString(shape));
}

std::string_view ReductionName(Reduction reduction) {
  return kReductionNames[static_cast<int>(reduction)];
}

std::optional<Reduction> ReductionFromName(std::string_view name) {
  return FromName<Reduction>(kReductionNames, name);
}

double ReductionIdentity(Reduction reduction) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  if (reduction == Reduction::kSum) return 0;
  return reduction == Reduction::kMin ? kInfinity : -kInfinity;
}

double Combine(Reduction reduction, double a, double b) {
  if (reduction == Reduction::kSum || std::isnan(a) || std::isnan(b)) return a + b;
  const auto [low, high] = std::minmax(a, b);
  if (reduction == Reduction::kMin) return low;
  if (reduction == Reduction::kMax || std::isinf(high)) return high;
  return high + std::log1p(std::exp(low - high));
}

std::string BytesToString(int64_t bytes) {
  if (bytes < 1024) return absl::StrCat(bytes, " bytes");
  constexpr std::array<std::string_view, 6> kUnits = {"KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
  double size = static_cast<double>(bytes) / 1024;
  size_t unit = 0;
  for (; size >= 1024; size /= 1024) ++unit;
  return absl::StrFormat("%.1f %s", size, kUnits[unit]);
}

}  // namespace weft
