// What one rank will do, and where in its one arena each value lies. It holds for any device.
//
//   | parameters | state | each program's inputs | scratch, which the programs share |
//
// Offloaded values lie in a second space with the same plan, which starts at kOffloadBase.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <variant>
#include <vector>

#include "autograd/ir/graph.h"

namespace weft {

inline constexpr int64_t kArenaAlignment = 64;
// The offset of a value that the rank does not hold.
inline constexpr int64_t kNotHeld = -1;

inline constexpr int64_t kOffloadBase = int64_t{1} << 62;

constexpr int64_t AlignInArena(int64_t bytes) {
  return (bytes + kArenaAlignment - 1) / kArenaAlignment * kArenaAlignment;
}

// Each stream runs its instructions in order, and only events order one stream against another.
// Stream 0 computes. Transfers run on further streams, one for each route, which have the same
// numbers on all ranks.
using Stream = int;
inline constexpr Stream kComputeStream = 0;

struct ChannelPlan {
  // The stream's number serves as the channel's id, since every rank makes its calls in graph
  // order.
  Stream id;
  std::vector<int> ranks;
};

struct LaunchKernel {
  static constexpr int kNoChannel = -1;

  const Node* node;
  int64_t workspace = 0;
  int64_t workspace_bytes = 0;
  int channel = kNoChannel;  // An index into `Plan::channels`.
};

struct CopyBytes {
  int64_t from;
  int64_t to;
  int64_t bytes;
  const Node* node = nullptr;  // The offload or reload, if it is one.
};

struct RecordEvent {
  int event;
};

struct AwaitEvent {
  int event;
};

using Instruction = std::variant<LaunchKernel, CopyBytes, RecordEvent, AwaitEvent>;

struct ProgramPlan {
  const Graph* graph = nullptr;
  // By value id.
  std::vector<int64_t> offsets;
  // Where each output of the graph is after a run.
  std::vector<int64_t> output_offsets;
  std::vector<std::vector<Instruction>> streams;
  int events = 0;
  int64_t scratch_bytes = 0;
  // The most scratch that is in use at once: a lower bound on `scratch_bytes`.
  int64_t live_scratch_bytes = 0;
  int64_t offloaded_scratch_bytes = 0;
};

// In bytes, on one rank.
struct MemoryUse {
  int64_t parameters = 0;
  int64_t state = 0;
  int64_t scratch = 0;    // Inputs, activations, gradients and workspace.
  int64_t offloaded = 0;  // Outside the device, and so not in the total.

  int64_t total() const { return parameters + state + scratch; }
  // "3.5 GiB (parameters 512.0 MiB, state 1.0 GiB, activations, gradients and buffers 2.0 GiB)"
  std::string ToString() const;
};

struct PersistentPlan {
  const Value* value;  // In the first program that has it.
  int64_t offset;
};

// Points into the graphs that it was made from.
struct Plan {
  int rank = 0;
  MemoryUse memory;
  std::map<std::string, PersistentPlan, std::less<>> persistent;
  std::vector<ProgramPlan> programs;
  std::vector<ChannelPlan> channels;
};

}  // namespace weft
