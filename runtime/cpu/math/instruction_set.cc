#include "runtime/cpu/math/instruction_set.h"

#include <cstdlib>
#include <utility>

#include "absl/strings/match.h"
#include "hwy/targets.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

namespace weft::runtime::inline math {
namespace {

using enum InstructionSet;

InstructionSet LimitFromEnvironment() {
  const char* name = std::getenv("ONEDNN_MAX_CPU_ISA");
  return InstructionSetLimit(name == nullptr ? "" : name);
}

// Highway picks its target at the first call, so the limit must be in place before main.
[[maybe_unused]] const bool kHighwayIsLimited = [] {
  const InstructionSet limit = LimitFromEnvironment();
  if (limit >= kAvx512) return false;
  // Highway gives better targets lower bits, so this disables all those above the limit.
  hwy::DisableTargets((limit == kAvx2 ? HWY_AVX2 : HWY_SSE2) - 1);
  return true;
}();

#ifdef __x86_64__
// Linux saves the tile registers only for a process that has asked. The grant covers all threads.
bool ObtainAmx() {
  constexpr unsigned kBf16AndTiles = (1U << 22) | (1U << 24);
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  unsigned edx = 0;
  unsigned unused = 0;
  return __get_cpuid_count(7, 0, &unused, &unused, &unused, &edx) != 0 &&
         (edx & kBf16AndTiles) == kBf16AndTiles &&
         syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

// Asking Highway instead would make it choose its target again, without the limit.
InstructionSet Detect(InstructionSet limit) {
  __builtin_cpu_init();
  if (limit < kAvx2 || !__builtin_cpu_supports("avx2")) return kBaseline;
  if (limit < kAvx512 || !__builtin_cpu_supports("avx512bw")) return kAvx2;
  if (limit < kAvx512Bf16 || !__builtin_cpu_supports("avx512bf16")) return kAvx512;
  return limit < kAmx || !ObtainAmx() ? kAvx512Bf16 : kAmx;
}
#else
InstructionSet Detect(InstructionSet /*limit*/) { return kBaseline; }
#endif

}  // namespace

InstructionSet HostInstructionSet() {
  static const InstructionSet kHost = Detect(LimitFromEnvironment());
  return kHost;
}

InstructionSet InstructionSetLimit(std::string_view name) {
  constexpr std::pair<std::string_view, InstructionSet> kLimits[] = {
      {"SSE41", kBaseline},
      {"AVX", kBaseline},
      {"AVX2", kAvx2},
      {"AVX2_VNNI", kAvx2},
      {"AVX2_VNNI_2", kAvx2},
      {"AVX512_CORE", kAvx512},
      {"AVX512_CORE_VNNI", kAvx512},
      {"AVX512_CORE_BF16", kAvx512Bf16},
      {"AVX512_CORE_FP16", kAvx512Bf16},
      {"AVX10_1_512", kAvx512Bf16}};
  for (const auto& [known, limit] : kLimits) {
    if (absl::EqualsIgnoreCase(name, known)) return limit;
  }
  return kAmx;
}

}  // namespace weft::runtime::inline math
