#include "trainer/engine/initializers.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "autograd/passes/lora.h"
#include "trainer/checkpoint/checkpoint.h"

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

void FillAdapter(uint64_t seed, const Value& parameter, const Window& window,
                 std::span<float> values) {
  if (AdapterFactorOf(parameter) == AdapterFactor::kB) {
    std::ranges::fill(values, 0.0F);
    return;
  }
  const RandomStream stream(seed, 0, StableHash(parameter.name()));
  const int64_t inputs =
      NumElements(ShapeView(parameter.shape()).subspan(IsAdapterStack(parameter) ? 2 : 1));
  const float bound = 1 / std::sqrt(static_cast<float>(inputs));
  ForEachSharedRun(window, Window::Whole(parameter.shape()),
                   [&](int64_t local, int64_t global, int64_t length) {
                     for (int64_t i = 0; i < length; ++i)
                       values[local + i] = bound * (2 * UnitUniform(stream[global + i]) - 1);
                   });
}

absl::Status FillAs(DType dtype, const Initializer& initializer, const Value& parameter,
                    const Window& window, void* elements) {
  if (dtype == DType::kF32)
    return initializer(parameter, window, std::span(static_cast<float*>(elements), window.size()));
  int64_t at = 0;
  std::vector<float> floats;
  for (const Window& rows : InRuns(window)) {
    floats.resize(rows.size());
    WEFT_RETURN_IF_ERROR(initializer(parameter, rows, floats));
    if (dtype == DType::kBF16) {
      std::ranges::transform(floats, static_cast<uint16_t*>(elements) + at, FloatToBF16);
    } else {
      for (int64_t i = 0; i < rows.size(); ++i) WriteElement(dtype, floats[i], elements, at + i);
    }
    at += rows.size();
  }
  return absl::OkStatus();
}

std::vector<Window> InRuns(const Window& window) {
  constexpr int64_t kValuesAtOnce = 1 << 20;
  if (window.size() == 0) return {};
  if (window.shape.empty()) return {window};
  const int64_t rows = CeilDiv(kValuesAtOnce, window.size() / window.shape[0]);
  std::vector<Window> runs;
  for (int64_t row = 0; row < window.shape[0]; row += rows) {
    Window& run = runs.emplace_back(window);
    run.offset[0] += row;
    run.shape[0] = std::min(rows, window.shape[0] - row);
  }
  return runs;
}

Initializer InitializerFrom(const Checkpoint& checkpoint) {
  return [&checkpoint](const Value& parameter, const Window& window, std::span<float> values) {
    const auto stored = checkpoint.manifest().tensors.find(parameter.name());
    if (stored == checkpoint.manifest().tensors.end() || stored->second.type.dtype == DType::kF32)
      return checkpoint.Read(parameter.name(), window, values.data());
    const DType dtype = stored->second.type.dtype;
    std::vector<std::byte> elements(values.size() * SizeOf(dtype));
    WEFT_RETURN_IF_ERROR(checkpoint.Read(parameter.name(), window, elements.data()));
    for (int64_t i = 0; i < std::ssize(values); ++i)
      values[i] = static_cast<float>(ReadElement(dtype, elements.data(), i));
    return absl::OkStatus();
  };
}

Initializer DefaultInitializer(uint64_t seed) {
  return [seed](const Value& parameter, const Window& window, std::span<float> values) {
    if (AdapterFactorOf(parameter)) {
      FillAdapter(seed, parameter, window, values);
    } else if (parameter.rank() < 2) {
      std::ranges::fill(values, 0.0F);
    } else {
      FillNormal(seed, 1 / std::sqrt(parameter.shape()[0]), parameter, window, values);
    }
    return absl::OkStatus();
  };
}

}  // namespace weft
