#include "autograd/base/types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <functional>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_join.h"

namespace weft {
namespace {

constexpr std::array<std::string_view, 4> kReductionNames = {"sum", "max", "min", "logsumexp"};

struct Codec {
  double (*read)(const void* element);
  void (*write)(double value, void* element);
};

// For a type that is stored as T.
template <typename T, auto Decode, auto Encode>
constexpr Codec kCodec = {[](const void* element) -> double {
                            T stored;
                            std::memcpy(&stored, element, sizeof(T));
                            return Decode(stored);
                          },
                          [](double value, void* element) {
                            const auto stored = static_cast<T>(Encode(value));
                            std::memcpy(element, &stored, sizeof(T));
                          }};

double Same(double value) { return value; }
uint16_t ToBF16(double value) { return FloatToBF16(static_cast<float>(value)); }
bool ToBool(double value) { return value != 0; }
double ToInt32Range(double value) {
  using Limits = std::numeric_limits<int32_t>;
  return std::isnan(value) ? 0 : std::clamp<double>(value, Limits::min(), Limits::max());
}

constexpr std::array kCodecs = {kCodec<float, Same, Same>, kCodec<uint16_t, BF16ToFloat, ToBF16>,
                                kCodec<int32_t, Same, ToInt32Range>, kCodec<uint8_t, Same, ToBool>};
static_assert(kCodecs.size() == kDTypes.size());

template <typename Enum, typename Rows, typename Name = std::identity>
std::optional<Enum> FromName(const Rows& rows, std::string_view name, Name name_of = {}) {
  const auto found = std::ranges::find(rows, name, name_of);
  if (found == rows.end()) return std::nullopt;
  return static_cast<Enum>(found - rows.begin());
}

}  // namespace

std::optional<DType> DTypeFromName(std::string_view name) {
  return FromName<DType>(kDTypes, name, &DTypeInfo::name);
}

double ReadElement(DType dtype, const void* array, int64_t index) {
  const char* element = static_cast<const char*>(array) + index * SizeOf(dtype);
  return kCodecs[static_cast<size_t>(dtype)].read(element);
}

void WriteElement(DType dtype, double value, void* array, int64_t index) {
  char* element = static_cast<char*>(array) + index * SizeOf(dtype);
  kCodecs[static_cast<size_t>(dtype)].write(value, element);
}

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
