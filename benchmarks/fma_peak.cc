// usage: fma_peak THREADS
// Prints the float32 GFLOP/s that this many threads reach on nothing but fused multiply-adds.
#include <algorithm>
#include <chrono>
#include <cstdint>
#include <cstdio>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"

namespace weft {
namespace {

// Enough independent chains to hide the latency of two FMA units, and few enough for 16 registers.
constexpr int kChains = 12;
constexpr int64_t kRounds = 50'000'000;
constexpr int kTries = 7;

// Returns the number of floating-point operations done.
template <int Lanes>
[[gnu::always_inline]] inline double Burn() {
  using Vector [[gnu::vector_size(Lanes * sizeof(float))]] = float;
  // Volatile, so that the compiler can neither know the result nor drop it.
  volatile float scale = 0.999F;
  volatile float shift = 0.001F;
  [[maybe_unused]] volatile float sink = 0;
  const Vector a = scale + Vector{};
  const Vector b = shift + Vector{};
  Vector chains[kChains];
  for (int c = 0; c < kChains; ++c) chains[c] = b * static_cast<float>(c);
  for (int64_t round = 0; round < kRounds; ++round) {
#pragma GCC unroll 12
    for (Vector& chain : chains) chain = chain * a + b;
  }
  for (const Vector& chain : chains) {
    for (int lane = 0; lane < Lanes; ++lane) sink = chain[lane];
  }
  return 2.0 * Lanes * kChains * kRounds;
}

[[gnu::target("avx512f")]] double BurnAvx512() { return Burn<16>(); }
[[gnu::target("avx2,fma")]] double BurnAvx2() { return Burn<8>(); }

double BurnWidest() {
  if (__builtin_cpu_supports("avx512f")) return BurnAvx512();
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return BurnAvx2();
  return Burn<4>();
}

double FlopsPerSecond(int threads) {
  const auto start = std::chrono::steady_clock::now();
  std::vector<std::thread> others;
  others.reserve(threads - 1);
  for (int i = 1; i < threads; ++i) others.emplace_back(BurnWidest);
  const double flops = BurnWidest() * threads;
  for (std::thread& other : others) other.join();
  return flops / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

}  // namespace
}  // namespace weft

int main(int argc, char** argv) {
  int threads = 0;
  if (argc != 2 || !absl::SimpleAtoi(argv[1], &threads) || threads < 1) {
    std::fputs("usage: fma_peak THREADS\n", stderr);
    return 2;
  }
  double best = 0;
  for (int i = 0; i < weft::kTries; ++i) best = std::max(best, weft::FlopsPerSecond(threads));
  std::printf("%.1f\n", best / 1e9);
}
