#include "runtime/gather.h"

#include <algorithm>
#include <new>
#include <optional>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {
namespace {

// The rows of a shard that overlap `part`. They are contiguous, so one read fetches just those.
Shard RowsMeeting(Shard shard, const Window& part) {
  if (shard.bytes() == 0 || part.shape.empty()) return shard;
  Window& window = *shard.window;
  const int64_t row_bytes = shard.bytes() / window.shape[0];
  const int64_t end = window.offset[0] + window.shape[0];
  const int64_t first = std::clamp(part.offset[0], window.offset[0], end);
  shard.offset += (first - window.offset[0]) * row_bytes;
  window.offset[0] = first;
  window.shape[0] = std::clamp(part.offset[0] + part.shape[0], first, end) - first;
  return shard;
}

// Combines a partial shard with those of its peers.
absl::StatusOr<std::vector<std::byte>> Reduced(const Shard& shard, const void* data,
                                               Communicator& communicator) {
  const Layout& layout = *shard.value->layout();
  const std::vector<int64_t> peers = RanksAlong(layout.mesh, layout.partial, shard.rank);
  WEFT_ASSIGN_OR_RETURN(
      Channel * channel,
      communicator.OpenChannel(kComputeStream, std::vector<int>(peers.begin(), peers.end())));
  const DType dtype = shard.value->dtype();
  std::vector<std::byte> reduced(shard.window->size() * SizeOf(dtype));
  WEFT_RETURN_IF_ERROR(
      channel->AllReduce(data, reduced.data(), shard.window->size(), dtype, layout.reduction));
  return reduced;
}

absl::StatusOr<WholeTensor> Gather(const Shard& shard, const void* mine, const Window& part,
                                   Communicator& communicator, Channel& everyone) {
  const Value& value = *shard.value;
  const int64_t element_bytes = SizeOf(value.dtype());

  std::vector<std::byte> reduced;
  if (shard.window && value.graph().partitioned() && value.layout() &&
      !value.layout()->partial.empty()) {
    WEFT_ASSIGN_OR_RETURN(reduced, Reduced(shard, mine, communicator));
    mine = reduced.data();
  }

  // Any two ranks' windows are equal or disjoint. The first rank that holds a window supplies it.
  std::vector<std::optional<Window>> pieces;
  std::vector<int64_t> counts;
  int64_t supplied = 0;
  for (int rank = 0; rank < everyone.size(); ++rank) {
    std::optional<Window> piece = value.WindowOn(rank);
    if (piece) piece = Intersect(*piece, part);
    counts.push_back(piece && std::ranges::find(pieces, piece) == pieces.end() ? piece->size() : 0);
    pieces.push_back(piece);
    supplied += counts.back();
  }
  if (supplied != part.size()) {
    return InvalidArgument("the ranks hold only a piece of ", value.type().ToString(),
                           value.LayoutOrReplicated().ToString());
  }
  WholeTensor tensor = {{value.dtype(), part.shape},
                        std::vector<std::byte>(supplied * element_bytes)};
  if (std::ranges::count(pieces, part) == everyone.size()) {
    CopyShared(*shard.window, mine, part, tensor.bytes.data(), element_bytes);
    return tensor;
  }

  std::vector<std::byte> all(tensor.bytes.size());
  std::vector<std::byte*> starts = {all.data()};
  for (const int64_t count : counts) starts.push_back(starts.back() + count * element_bytes);
  if (counts[shard.rank] > 0)
    CopyShared(*shard.window, mine, *pieces[shard.rank], starts[shard.rank], element_bytes);
  WEFT_RETURN_IF_ERROR(everyone.AllGather(starts[shard.rank], all.data(), counts, value.dtype()));
  for (int rank = 0; rank < everyone.size(); ++rank) {
    if (counts[rank] > 0)
      CopyShared(*pieces[rank], starts[rank], part, tensor.bytes.data(), element_bytes);
  }
  return tensor;
}

}  // namespace

absl::StatusOr<WholeTensor> GatherShards(const Shard& shard, const Window& part, LoadedPlan& memory,
                                         Communicator& communicator, Channel& everyone) {
  try {
    const Shard rows = RowsMeeting(shard, part);
    if (rows.bytes() == 0) return Gather(rows, nullptr, part, communicator, everyone);
    absl::StatusOr<WholeTensor> whole;
    WEFT_RETURN_IF_ERROR(memory.Read(rows.offset, rows.bytes(), [&](const void* mine) {
      whole = Gather(rows, mine, part, communicator, everyone);
      return absl::OkStatus();
    }));
    return whole;
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError(
        absl::StrCat("there is no memory left to gather ", shard.value->type().ToString()));
  }
}

}  // namespace weft::runtime
