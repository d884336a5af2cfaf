#include "runtime/cuda/executor/launch_order.h"

#include <variant>

namespace weft::cuda {

absl::StatusOr<std::vector<Enqueued>> LaunchOrder(const ProgramPlan& program) {
  const auto streams = static_cast<Stream>(program.streams.size());
  std::vector<Enqueued> order;
  std::vector<size_t> next(streams);
  std::vector<bool> recorded(program.events);
  const auto advance = [&](Stream stream) {
    if (next[stream] == program.streams[stream].size()) return false;
    const Instruction* instruction = &program.streams[stream][next[stream]];
    const auto* await = std::get_if<AwaitEvent>(instruction);
    if (await != nullptr && !recorded[await->event]) return false;
    if (const auto* record = std::get_if<RecordEvent>(instruction)) recorded[record->event] = true;
    order.push_back({stream, instruction});
    ++next[stream];
    return true;
  };
  // The compute stream records the event that starts each transfer at its place in the graph. So
  // the other streams can always be advanced as far as they will go.
  for (bool more = true; more; more = advance(kComputeStream)) {
    for (Stream stream = kComputeStream + 1; stream < streams; ++stream) {
      while (advance(stream)) {
      }
    }
  }
  for (Stream stream = 0; stream < streams; ++stream) {
    if (next[stream] < program.streams[stream].size())
      return absl::InternalError("a stream waits for an event that is not recorded before");
  }
  return order;
}

}  // namespace weft::cuda
