#include "runtime/plan/streams.h"

#include <algorithm>
#include <cstdint>
#include <map>

#include "autograd/ir/collectives.h"

namespace weft::runtime {
namespace {

int FindOrAddChannel(Stream stream, const std::vector<int64_t>& group,
                     std::vector<ChannelPlan>& channels) {
  const auto found = std::ranges::find_if(channels, [&](const ChannelPlan& channel) {
    return channel.id == stream && std::ranges::equal(channel.ranks, group);
  });
  const auto index = static_cast<int>(found - channels.begin());
  if (found == channels.end()) channels.push_back({stream, {group.begin(), group.end()}});
  return index;
}

}  // namespace

void PlanStreams(const GraphIndex& graph_index, absl::Span<const Task> tasks,
                 absl::Span<const Instruction> work, int rank, ProgramPlan& program,
                 std::vector<ChannelPlan>& channels) {
  program.streams.resize(graph_index.streams().num_streams());
  std::vector<Instruction>& compute = program.streams[kComputeStream];
  std::multimap<int64_t, int> pending;  // The position of each wait to come, and its event.
  const auto await_up_to = [&](int64_t position) {
    for (; !pending.empty() && pending.begin()->first < position; pending.erase(pending.begin())) {
      compute.emplace_back(AwaitEvent{pending.begin()->second});
    }
  };

  for (size_t i = 0; i < tasks.size(); ++i) {
    const Task& task = tasks[i];
    await_up_to(task.start);
    const Stream stream =
        task.node->op().collective ? graph_index.streams().StreamOf(*task.node) : kComputeStream;
    Instruction instruction = work[i];
    if (auto* launch = std::get_if<LaunchKernel>(&instruction);
        launch != nullptr && task.node->op().collective) {
      launch->channel = FindOrAddChannel(stream, GroupOf(*task.node, rank), channels);
    }
    if (stream == kComputeStream) {
      compute.push_back(instruction);
      continue;
    }
    const int ready = program.events++;
    const int done = program.events++;
    compute.emplace_back(RecordEvent{ready});
    std::vector<Instruction>& side_stream = program.streams[stream];
    side_stream.insert(side_stream.end(), {AwaitEvent{ready}, instruction, RecordEvent{done}});
    pending.emplace(task.finish, done);
  }
  for (const auto& [position, done] : pending) compute.emplace_back(AwaitEvent{done});
}

}  // namespace weft::runtime
