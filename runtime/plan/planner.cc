#include "runtime/plan/planner.h"

#include <algorithm>
#include <map>
#include <string>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "autograd/text/text.h"
#include "runtime/plan/buffers.h"
#include "runtime/plan/packing.h"

namespace weft {
namespace {

using runtime::BytesHeld;
using runtime::GraphIndex;
using runtime::Location;

// Keeps every sum of sizes far from overflow.
constexpr int64_t kMaxBytes = int64_t{1} << 61;

absl::Status AddBytes(int64_t bytes, int64_t& total) {
  if (bytes > kMaxBytes - total) {
    return absl::ResourceExhaustedError(
        absl::StrCat("the tensors take more than ", BytesToString(kMaxBytes)));
  }
  total += bytes;
  return absl::OkStatus();
}

std::string DescribePersistent(const Value& value) {
  return absl::StrCat(value.kind() == ValueKind::kParameter ? "parameter " : "state ",
                      value.type().ToString(), value.layout() ? value.layout()->ToString() : "",
                      value.offloaded() ? " offloaded" : "");
}

Cuts PartialCuts(const Value& value) {
  return value.graph().partitioned() && value.layout() ? value.layout()->partial : Cuts();
}

absl::Status CheckSamePersistent(const Value& a, const Value& b, int rank) {
  if (a.kind() == b.kind() && a.type() == b.type() && a.offloaded() == b.offloaded() &&
      a.WindowOn(rank) == b.WindowOn(rank) &&
      std::ranges::is_permutation(PartialCuts(a), PartialCuts(b))) {
    return absl::OkStatus();
  }
  return InvalidArgument(a.name(), " is ", DescribePersistent(a), " in one program, but ",
                         DescribePersistent(b), " in another");
}

// Places the inputs of one kind from offset `top` on, and advances `top` past them.
absl::Status PlaceInputs(ValueKind kind, Plan& plan, int64_t& top) {
  for (ProgramPlan& program : plan.programs) {
    for (const Value* input : program.graph->inputs()) {
      if (input->kind() != kind) continue;
      const int64_t bytes = BytesHeld(*input, plan.rank);
      int64_t& offset = program.offsets[input->id()];
      int64_t& used = input->offloaded() ? plan.memory.offloaded : top;
      offset = bytes == kNotHeld ? kNotHeld : used + (input->offloaded() ? kOffloadBase : 0);
      if (input->persistent()) {
        const auto [known, added] = plan.persistent.try_emplace(input->name(), input, offset);
        WEFT_RETURN_IF_ERROR(CheckSamePersistent(*known->second.value, *input, plan.rank));
        offset = known->second.offset;
        if (!added) continue;
      }
      if (bytes != kNotHeld) WEFT_RETURN_IF_ERROR(AddBytes(AlignInArena(bytes), used));
    }
  }
  return absl::OkStatus();
}

int FindOrAddChannel(Stream stream, const std::vector<int64_t>& group,
                     std::vector<ChannelPlan>& channels) {
  const auto found = std::ranges::find_if(channels, [&](const ChannelPlan& channel) {
    return channel.id == stream && std::ranges::equal(channel.ranks, group);
  });
  const auto index = static_cast<int>(found - channels.begin());
  if (found == channels.end()) channels.push_back({stream, {group.begin(), group.end()}});
  return index;
}

// Plans one program's streams and scratch, which starts at offset `base`. Its inputs must be placed
// already.
class ProgramPlanner {
 public:
  ProgramPlanner(Plan& plan, ProgramPlan& program, runtime::Buffers buffers, int64_t base)
      : plan_(plan),
        program_(program),
        graph_(*program.graph),
        buffers_(std::move(buffers)),
        base_(base) {}

  absl::Status Run(const GraphIndex& graph_index, const Device& device) {
    WEFT_RETURN_IF_ERROR(AddWorkspaces(device));
    AddFinalCopies();
    int64_t unpacked = 0;
    for (const std::vector<runtime::Block>* space :
         {&buffers_.blocks, &buffers_.offloaded_blocks}) {
      for (const runtime::Block& block : *space)
        WEFT_RETURN_IF_ERROR(AddBytes(block.bytes, unpacked));
    }
    packing_ = runtime::Pack(buffers_.blocks);
    offloaded_packing_ = runtime::Pack(buffers_.offloaded_blocks);
    program_.offloaded_scratch_bytes = offloaded_packing_.bytes;
    program_.scratch_bytes = packing_.bytes;
    program_.live_scratch_bytes = packing_.live_bytes;

    for (const Value* value : buffers_.held)
      program_.offsets[value->id()] = OffsetOf(buffers_.locations[value->id()]);
    for (const Location& location : output_locations_)
      program_.output_offsets.push_back(OffsetOf(location));
    FillStreams(graph_index.streams());
    for (const auto& [from, to, bytes] : copies_) {
      program_.streams[kComputeStream].emplace_back(CopyBytes{OffsetOf(from), OffsetOf(to), bytes});
    }
    return absl::OkStatus();
  }

 private:
  struct FinalCopy {
    Location from;
    Location to;
    int64_t bytes;
  };

  int64_t OffsetOf(const Location& location) const {
    if (location.input != nullptr) return program_.offsets[location.input->id()];
    if (location.block == Location::kNoBlock) return kNotHeld;
    if (!location.offloaded) return base_ + packing_.offsets[location.block];
    return kOffloadBase + plan_.memory.offloaded + offloaded_packing_.offsets[location.block];
  }

  // Puts each task on its stream, with the events that order the streams. The compute stream ends
  // only after all the others have.
  void FillStreams(const autograd::StreamAssignment& streams) {
    program_.streams.resize(streams.num_streams());
    std::vector<Instruction>& compute = program_.streams[kComputeStream];
    std::multimap<int64_t, int> pending;  // The position of each wait to come, and its event.
    for (size_t i = 0; i < buffers_.tasks.size(); ++i) {
      const auto [node, start, finish] = buffers_.tasks[i];
      for (; !pending.empty() && pending.begin()->first < start; pending.erase(pending.begin()))
        compute.emplace_back(AwaitEvent{pending.begin()->second});
      const Stream stream = node->op().collective ? streams.StreamOf(*node) : kComputeStream;
      const Instruction instruction = InstructionFor(i, stream);
      if (stream == kComputeStream) {
        compute.push_back(instruction);
        continue;
      }
      const int ready = program_.events++;
      const int done = program_.events++;
      compute.emplace_back(RecordEvent{ready});
      std::vector<Instruction>& side_stream = program_.streams[stream];
      side_stream.insert(side_stream.end(), {AwaitEvent{ready}, instruction, RecordEvent{done}});
      pending.emplace(finish, done);
    }
    for (const auto& [position, done] : pending) compute.emplace_back(AwaitEvent{done});
  }

  // Adds the task's channel to the plan, if it needs a new one.
  Instruction InstructionFor(size_t task, Stream stream) {
    LaunchKernel launch = launches_[task];
    const Node& node = *launch.node;
    if (IsLocalCopy(node)) {
      return CopyBytes{program_.offsets[node.operand(0)->id()],
                       program_.offsets[node.result()->id()], BytesHeld(*node.result(), plan_.rank),
                       &node};
    }
    if (launch.workspace_bytes > 0) launch.workspace = OffsetOf(workspaces_[task]);
    if (node.op().collective)
      launch.channel = FindOrAddChannel(stream, GroupOf(node, plan_.rank), plan_.channels);
    return launch;
  }

  absl::Status AddWorkspaces(const Device& device) {
    // Skip nodes whose results are empty on this rank, except collectives, which peers wait for.
    std::erase_if(buffers_.tasks, [&](const runtime::Task& task) {
      const auto empty = [&](const Value* result) { return BytesHeld(*result, plan_.rank) == 0; };
      return !task.node->op().collective && std::ranges::all_of(task.node->results(), empty);
    });
    for (const runtime::Task& task : buffers_.tasks) {
      WEFT_ASSIGN_OR_RETURN(
          const int64_t bytes,
          IsLocalCopy(*task.node) ? 0 : device.WorkspaceBytes(*task.node, plan_.rank));
      launches_.push_back({.node = task.node, .workspace_bytes = bytes});
      workspaces_.push_back(bytes > 0 ? buffers_.AddBlock(bytes, task.start, task.finish)
                                      : Location());
    }
    return absl::OkStatus();
  }

  // Copies the updates that were not computed in place. An output that one of those copies would
  // overwrite, as in a swap, is first copied to scratch.
  void AddFinalCopies() {
    const auto outputs = static_cast<int>(graph_.outputs().size());
    absl::flat_hash_set<const Value*> overwritten;
    for (int i = 0; i < outputs; ++i) {
      const Location& location =
          output_locations_.emplace_back(buffers_.locations[graph_.outputs()[i]->id()]);
      const Value* target = graph_.output_role(i).updates;
      if (target != nullptr && target != location.input && OutputBytes(i) > 0)
        overwritten.insert(target);
    }
    for (int i = 0; i < outputs; ++i) {
      if (!overwritten.contains(output_locations_[i].input)) continue;
      MoveOutput(i, buffers_.AddBlock(OutputBytes(i), buffers_.end, buffers_.end));
    }
    for (int i = 0; i < outputs; ++i) {
      const Value* target = graph_.output_role(i).updates;
      if (overwritten.contains(target)) MoveOutput(i, {.input = target});
    }
  }

  int64_t OutputBytes(int output) const { return BytesHeld(*graph_.outputs()[output], plan_.rank); }

  void MoveOutput(int output, const Location& to) {
    copies_.push_back({std::exchange(output_locations_[output], to), to, OutputBytes(output)});
  }

  Plan& plan_;
  ProgramPlan& program_;
  const Graph& graph_;
  runtime::Buffers buffers_;
  int64_t base_;
  std::vector<LaunchKernel> launches_;  // One for each task, as are the workspaces.
  std::vector<Location> workspaces_;
  std::vector<Location> output_locations_;
  std::vector<FinalCopy> copies_;
  runtime::Packing packing_;
  runtime::Packing offloaded_packing_;
};

absl::StatusOr<Plan> PlanRank(absl::Span<const GraphIndex> indices, int rank,
                              const Device& device) {
  Plan plan = {.rank = rank};
  for (const GraphIndex& graph_index : indices) {
    const Graph& graph = graph_index.graph();
    if (graph.partitioned() && !graph.mesh().Contains(rank))
      return InvalidArgument("mesh ", graph.mesh().ToString(), " has no rank ", rank);
    plan.programs.push_back({&graph, std::vector<int64_t>(graph.value_id_limit(), kNotHeld)});
  }
  int64_t top = 0;
  WEFT_RETURN_IF_ERROR(PlaceInputs(ValueKind::kParameter, plan, top));
  plan.memory.parameters = top;
  WEFT_RETURN_IF_ERROR(PlaceInputs(ValueKind::kState, plan, top));
  plan.memory.state = top - plan.memory.parameters;
  WEFT_RETURN_IF_ERROR(PlaceInputs(ValueKind::kInput, plan, top));

  int64_t shared = 0;
  int64_t shared_offloaded = 0;
  for (size_t i = 0; i < indices.size(); ++i) {
    ProgramPlan& program = plan.programs[i];
    WEFT_ASSIGN_OR_RETURN(runtime::Buffers buffers, runtime::AssignBuffers(indices[i], rank));
    WEFT_RETURN_IF_ERROR(
        ProgramPlanner(plan, program, std::move(buffers), top).Run(indices[i], device));
    shared = std::max(shared, program.scratch_bytes);
    shared_offloaded = std::max(shared_offloaded, program.offloaded_scratch_bytes);
  }
  plan.memory.offloaded += shared_offloaded;
  plan.memory.scratch = top + shared - plan.memory.parameters - plan.memory.state;
  return plan;
}

}  // namespace

std::string MemoryUse::ToString() const {
  return absl::StrCat(BytesToString(total()), " (parameters ", BytesToString(parameters),
                      ", state ", BytesToString(state), ", activations, gradients and buffers ",
                      BytesToString(scratch), ")");
}

absl::StatusOr<Plan> PlanPrograms(absl::Span<const Graph* const> programs, int rank,
                                  const Device& device) {
  WEFT_ASSIGN_OR_RETURN(std::vector<Plan> plans, PlanProgramsOn(programs, {rank}, device));
  return std::move(plans[0]);
}

absl::StatusOr<std::vector<Plan>> PlanProgramsOn(absl::Span<const Graph* const> programs,
                                                 absl::Span<const int> ranks,
                                                 const Device& device) {
  return PlanProgramsOn(programs, ranks, device, ranks);
}

absl::StatusOr<std::vector<Plan>> PlanProgramsOn(absl::Span<const Graph* const> programs,
                                                 absl::Span<const int> ranks, const Device& device,
                                                 absl::Span<const int> ranks_to_run) {
  std::vector<GraphIndex> indices;
  for (const Graph* graph : programs) indices.emplace_back(*graph);
  std::vector<Plan> plans;
  for (const int rank : ranks) {
    WEFT_ASSIGN_OR_RETURN(plans.emplace_back(), PlanRank(indices, rank, device));
    if (std::ranges::count(ranks_to_run, rank) > 0) continue;
    plans.back().persistent.clear();
    for (ProgramPlan& program : plans.back().programs) {
      // Unlike `clear`, these free the memory.
      program.offsets = std::vector<int64_t>();
      program.output_offsets = std::vector<int64_t>();
    }
  }
  return plans;
}

uint64_t HashPrograms(const Plan& plan) {
  uint64_t hash = 0;
  for (const ProgramPlan& program : plan.programs) {
    hash = Mix64(hash ^ StableHash(ToText(*program.graph)));
  }
  return hash;
}

}  // namespace weft
