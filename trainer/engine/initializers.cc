#include "trainer/engine/initializers.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "autograd/base/random.h"

namespace weft {

void FillNormal(uint64_t seed, double stddev, const Value& parameter, const Window& window,
                std::span<float> values) {
  const RandomStream stream(seed, 0, StableHash(parameter.name()));
  ForEachSharedRun(
      window, Window::Whole(parameter.shape()), [&](int64_t local, int64_t global, int64_t length) {
        // Box and Muller's transform makes elements 2i and 2i + 1 from words 2i and 2i + 1.
        for (int64_t even = global - global % 2; even < global + length; even += 2) {
          const float radius =
              static_cast<float>(stddev) * std::sqrt(-2 * std::log(1 - UnitUniform(stream[even])));
          float sin = 0;
          float cos = 0;
          sincosf(2 * std::numbers::pi_v<float> * UnitUniform(stream[even + 1]), &sin, &cos);
          if (even >= global) values[local + even - global] = radius * cos;
          if (even + 1 < global + length) values[local + even + 1 - global] = radius * sin;
        }
      });
}

Initializer DefaultInitializer(uint64_t seed) {
  return [seed](const Value& parameter, const Window& window, std::span<float> values) {
    if (parameter.rank() < 2) {
      std::ranges::fill(values, 0.0F);
    } else {
      FillNormal(seed, 1 / std::sqrt(parameter.shape()[0]), parameter, window, values);
    }
    return absl::OkStatus();
  };
}

}  // namespace weft
