#include "trainer/models/flops.h"

#include <algorithm>
#include <array>
#include <chrono>
#include <vector>

#include "absl/strings/match.h"
#include "autograd/analysis/cost_model.h"
#include "autograd/ops/experts.h"
#include "trainer/machine/known.h"

namespace weft::trainer {
namespace {

struct GpuPeak {
  std::string_view name;
  double float32_teraflops;
  double bfloat16_teraflops;
};

// The first that matches counts.
constexpr auto kGpuPeaks = std::to_array<GpuPeak>({
    {"H100 PCIe", 51, 756},
    {"H100 NVL", 60, 835},
    {"H100", 67, 989},
    {"H200 NVL", 60, 835},
    {"H200", 67, 989},
    {"NVIDIA A100", 19.5, 312},
    {"L40S", 91.6, 362},
});

// Twelve independent sums keep two FMA units busy and still fit the registers.
template <int Lanes>
[[gnu::always_inline]] inline double MultiplyAddRate() {
  constexpr int kRounds = 50'000;
  using Floats [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  volatile float opaque = 0.5F;
  const Floats half = Floats{} + opaque;
  Floats sums[12];
  for (Floats& sum : sums) sum = Floats{} + opaque;
  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Floats& sum : sums) sum = sum * half + half;
  }
  Floats total = {};
  for (const Floats& sum : sums) total += sum;
  for (int lane = 0; lane < Lanes; ++lane) opaque = total[lane];
  const std::chrono::duration<double> time = std::chrono::steady_clock::now() - start;
  return 2.0 * Lanes * std::size(sums) * kRounds / time.count();
}

[[gnu::target("avx512f")]] double Avx512Rate() { return MultiplyAddRate<16>(); }
[[gnu::target("avx2,fma")]] double Avx2Rate() { return MultiplyAddRate<8>(); }
double SseRate() { return MultiplyAddRate<4>(); }

}  // namespace

double TrainingFlops(const Graph& model, const ParameterFilter& frozen) {
  std::vector<bool> has_gradient(model.value_id_limit());
  const auto needs_gradient = [&](const Value* value) -> bool { return has_gradient[value->id()]; };
  for (const Value* input : model.inputs()) {
    has_gradient[input->id()] =
        input->kind() == ValueKind::kParameter && !(frozen && frozen(*input));
  }
  double flops = 0;
  for (const Node& node : model.nodes()) {
    const bool differentiated = std::ranges::any_of(node.operands(), needs_gradient);
    for (const Value* result : node.results()) has_gradient[result->id()] = differentiated;
    if (autograd::IsExperts(node)) {
      // Three products, with only the experts that each token picks.
      using Of = autograd::ExpertOperands;
      const auto gradients =
          (needs_gradient(node.operand(Of::kTokens)) ? 3 : 0) +
          std::ranges::count_if(node.operands().subspan(Of::kGate), needs_gradient);
      flops += Flops(node) * static_cast<double>(3 + gradients) / 3;
      continue;
    }
    // The gradient of each factor is one more product of the same size. So it is for a
    // convolution, which has groups.
    if (node.op().product || node.op().grouped_product || node.HasAttribute("groups")) {
      const auto gradients = std::ranges::count_if(node.operands().first(2), needs_gradient);
      flops += Flops(node) * static_cast<double>(1 + gradients);
    }
    if (node.op().causal_axis) flops += Flops(node) * (differentiated ? 3 : 1);
  }
  return flops;
}

double CorePeakFlops(DType compute) {
  auto* rate = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? Avx2Rate : SseRate;
  if (__builtin_cpu_supports("avx512f")) rate = Avx512Rate;
  constexpr int kTries = 20;  // Some will be interrupted.
  double best = 0;
  for (int i = 0; i < kTries; ++i) best = std::max(best, rate());
  return best * (compute == DType::kBF16 ? BFloat16UnitsOfHost().peak_speedup : 1);
}

std::optional<double> GpuPeakFlops(std::string_view name, DType compute) {
  if (absl::StrContains(name, " MIG ")) return std::nullopt;  // It is only a part of that GPU.
  for (const GpuPeak& gpu : kGpuPeaks) {
    if (absl::StrContains(name, gpu.name))
      return 1e12 * (compute == DType::kBF16 ? gpu.bfloat16_teraflops : gpu.float32_teraflops);
  }
  return std::nullopt;
}

}  // namespace weft::trainer
