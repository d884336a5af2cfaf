#include "runtime/gather.h"

#include <algorithm>
#include <new>
#include <optional>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/plan/plan.h"

namespace weft {
namespace {

// Combines a partial shard with those of its peers.
absl::StatusOr<std::vector<std::byte>> Reduced(const Shard& shard, Communicator& communicator) {
  const Layout& layout = *shard.value->layout();
  const std::vector<int64_t> peers = RanksAlong(layout.mesh, layout.partial, shard.rank);
  WEFT_ASSIGN_OR_RETURN(
      Channel * channel,
      communicator.OpenChannel(kComputeStream, std::vector<int>(peers.begin(), peers.end())));
  const DType dtype = shard.value->dtype();
  std::vector<std::byte> reduced(shard.window->size() * SizeOf(dtype));
  WEFT_RETURN_IF_ERROR(channel->AllReduce(shard.data, reduced.data(), shard.window->size(), dtype,
                                          layout.reduction));
  return reduced;
}

absl::StatusOr<WholeTensor> Gather(const Shard& shard, Communicator& communicator,
                                   Channel& everyone) {
  const Value& value = *shard.value;
  const Window whole = Window::Whole(value.shape());
  const int64_t element_bytes = SizeOf(value.dtype());

  std::vector<std::byte> reduced;
  const auto* mine = static_cast<const std::byte*>(shard.data);
  if (shard.window && value.graph().partitioned() && value.layout() &&
      !value.layout()->partial.empty()) {
    WEFT_ASSIGN_OR_RETURN(reduced, Reduced(shard, communicator));
    mine = reduced.data();
  }

  // Windows are equal or disjoint. The first rank that holds each one supplies it.
  std::vector<std::optional<Window>> windows;
  std::vector<int64_t> counts;
  int64_t supplied = 0;
  for (int rank = 0; rank < everyone.size(); ++rank) {
    const std::optional<Window> window = value.WindowOn(rank);
    counts.push_back(window && std::ranges::find(windows, window) == windows.end() ? window->size()
                                                                                   : 0);
    windows.push_back(window);
    supplied += counts.back();
  }
  if (supplied != whole.size()) {
    return InvalidArgument("the ranks hold only a piece of ", value.type().ToString(),
                           value.layout()->ToString());
  }
  if (std::ranges::count(windows, whole) == everyone.size()) {
    return WholeTensor{value.type(), {mine, mine + value.type().bytes()}};
  }

  std::vector<std::byte> parts(value.type().bytes());
  WholeTensor tensor = {value.type(), std::vector<std::byte>(parts.size())};
  WEFT_RETURN_IF_ERROR(everyone.AllGather(mine, parts.data(), counts, value.dtype()));
  const std::byte* part = parts.data();
  for (int rank = 0; rank < everyone.size(); ++rank) {
    if (counts[rank] > 0)
      CopyShared(*windows[rank], part, whole, tensor.bytes.data(), element_bytes);
    part += counts[rank] * element_bytes;
  }
  return tensor;
}

}  // namespace

absl::StatusOr<WholeTensor> GatherShards(const Shard& shard, Communicator& communicator,
                                         Channel& everyone) {
  try {
    return Gather(shard, communicator, everyone);
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is no memory left to gather ", shard.value->type().ToString()));
  }
}

}  // namespace weft
