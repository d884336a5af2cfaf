// What a rank's memory holds, by kind, as a step goes on.
#pragma once

#include <array>
#include <cstdint>
#include <numeric>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/analysis/timeline.h"
#include "runtime/plan/graph_index.h"
#include "runtime/plan/plan.h"

namespace weft::trainer {

// Buffers are gathered or narrowed copies of weights, inputs and workspaces.
enum class MemoryKind : uint8_t { kParameters, kGradients, kOptimizer, kActivations, kBuffers };

inline constexpr std::array<std::string_view, 5> kMemoryKindNames = {
    "parameters", "gradients", "optimizer", "activations", "buffers"};

using BytesByKind = std::array<int64_t, kMemoryKindNames.size()>;

// Of the first `kinds` kinds.
inline int64_t Total(const BytesByKind& bytes, size_t kinds = kMemoryKindNames.size()) {
  return std::reduce(bytes.begin(), bytes.begin() + kinds);
}

// By value id.
std::vector<MemoryKind> KindsOfValues(const Graph& step);

struct MemoryHistory {
  struct Sample {
    double seconds;
    BytesByKind bytes;
  };

  std::vector<Sample> samples;  // In order, one for each op of the compute stream.
  // At the fullest sample. The rest of the arena counts as buffers, so the total is the plan's.
  BytesByKind peak = {};
};

// `kinds` and `times` are those of the indexed graph, which is one of the plan's programs.
absl::StatusOr<MemoryHistory> TraceMemory(const runtime::GraphIndex& graph_index,
                                          const std::vector<MemoryKind>& kinds, const Plan& plan,
                                          const autograd::Timeline::Rank& times);

}  // namespace weft::trainer
