#include "runtime/comm/collective.h"

#include <algorithm>
#include <limits>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "runtime/comm/op_label.h"

namespace weft::runtime::comm {
namespace {

Signature SignatureOf(CollectiveKind kind, DType dtype, Reduction reduction,
                      absl::Span<const int64_t> counts) {
  uint64_t total = 0;  // Unsigned, since the counts have not been checked yet.
  uint64_t hash = 0;
  for (const int64_t count : counts) {
    total += count;
    hash = Mix64(hash ^ count);
  }
  return {kind, dtype, reduction, static_cast<int64_t>(total), hash};
}

absl::Status CheckCount(int64_t count, int64_t element_bytes, int64_t offset) {
  if (count >= 0 && count <= (std::numeric_limits<int64_t>::max() - offset) / element_bytes) {
    return absl::OkStatus();
  }
  return InvalidArgument("the count ", count, " is out of range");
}

}  // namespace

std::string NamingOp(std::string_view label) {
  return label.empty() ? "" : absl::StrCat(" (op: ", label, ")");
}

std::string Signature::ToString() const {
  const std::string type = TensorType{dtype, {count}}.ToString();
  switch (kind) {
    case CollectiveKind::kAllReduce:
      return absl::StrCat("all_reduce(", ReductionName(reduction), ") of ", type);
    case CollectiveKind::kReduceScatter:
      return absl::StrCat("reduce_scatter(", ReductionName(reduction), ") of ", type);
    case CollectiveKind::kAllGather:
      return absl::StrCat("all_gather of ", type);
    case CollectiveKind::kAllToAll:
      break;
  }
  return "all_to_all";
}

BasicChannel::BasicChannel(Communicator& owner, int id, absl::Span<const int> ranks)
    : owner_(owner),
      id_(id),
      ranks_(ranks.begin(), ranks.end()),
      index_(static_cast<int>(std::ranges::find(ranks, owner.rank()) - ranks.begin())) {
  call_.sends.resize(ranks.size());
  call_.receives.resize(ranks.size());
}

absl::Status BasicChannel::AllReduce(const void* in, void* out, int64_t count, DType dtype,
                                     Reduction reduction) {
  call_.signature = SignatureOf(CollectiveKind::kAllReduce, dtype, reduction, {count});
  const int64_t element_bytes = SizeOf(dtype);
  absl::Status checked = CheckCount(count, element_bytes, 0);
  if (checked.ok()) {
    // Slices are whole cache lines, so that no two members write to the same line.
    constexpr int64_t kLine = 64;
    const int64_t bytes = count * element_bytes;
    const int64_t slice = ((bytes / size() / kLine) + 1) * kLine;
    int64_t offset = 0;
    for (Part& part : call_.sends) {
      part = {offset, std::min(slice, bytes - offset)};
      offset += part.size;
    }
    std::ranges::fill(call_.receives, call_.sends[index_]);
  }
  return Submit(std::move(checked), in, out);
}

absl::Status BasicChannel::ReduceScatter(const void* in, void* out,
                                         absl::Span<const int64_t> counts, DType dtype,
                                         Reduction reduction) {
  call_.signature = SignatureOf(CollectiveKind::kReduceScatter, dtype, reduction, counts);
  absl::Status checked = LayOut(counts, SizeOf(dtype), call_.sends);
  std::ranges::fill(call_.receives, Part{0, call_.sends[index_].size});
  return Submit(std::move(checked), in, out);
}

absl::Status BasicChannel::AllGather(const void* in, void* out, absl::Span<const int64_t> counts,
                                     DType dtype) {
  call_.signature = SignatureOf(CollectiveKind::kAllGather, dtype, Reduction::kSum, counts);
  absl::Status checked = LayOut(counts, SizeOf(dtype), call_.receives);
  std::ranges::fill(call_.sends, Part{0, call_.receives[index_].size});
  return Submit(std::move(checked), in, out);
}

absl::Status BasicChannel::AllToAll(const void* in, absl::Span<const int64_t> send_bytes, void* out,
                                    absl::Span<const int64_t> receive_bytes) {
  call_.signature = {.kind = CollectiveKind::kAllToAll};
  absl::Status checked = LayOut(send_bytes, 1, call_.sends);
  checked.Update(LayOut(receive_bytes, 1, call_.receives));
  return Submit(std::move(checked), in, out);
}

absl::Status BasicChannel::LayOut(absl::Span<const int64_t> counts, int64_t element_bytes,
                                  std::vector<Part>& parts) const {
  if (counts.size() != parts.size()) {
    return InvalidArgument(counts.size(), " counts were given for ", size(), " members");
  }
  int64_t offset = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    WEFT_RETURN_IF_ERROR(CheckCount(counts[i], element_bytes, offset));
    parts[i] = {offset, counts[i] * element_bytes};
    offset += parts[i].size;
  }
  return absl::OkStatus();
}

absl::Status BasicChannel::Submit(absl::Status checked, const void* in, void* out) {
  const Signature signature = call_.signature;
  if (signature.reduction == Reduction::kLogSumExp && !IsFloat(signature.dtype)) {
    checked.Update(InvalidArgument("logsumexp needs floats"));
  }
  call_.in = static_cast<const std::byte*>(in);
  call_.out = static_cast<std::byte*>(out);
  absl::Status status =
      checked.ok() ? Run(call_)
                   : WithContext(checked, absl::StrCat("rank ", owner_.rank(), " in ",
                                                       signature.ToString(), " on channel ", id_));
  if (!status.ok()) owner_.Abort(status);
  return status;
}

absl::Status BasicChannel::CheckMatch(int sender, const Signature& sent, int64_t sent_bytes,
                                      int receiver, const Collective& call) const {
  const int64_t expected_bytes = call.receives[sender].size;
  if (sent == call.signature && sent_bytes == expected_bytes) return absl::OkStatus();
  const std::string theirs = sent.ToString();
  const std::string ours = call.signature.ToString();
  std::string cause = absl::StrCat("they split ", ours, " differently");
  if (theirs != ours) {
    cause = absl::StrCat("one called ", theirs, " and the other ", ours);
  } else if (sent == call.signature) {
    cause = absl::StrCat("in ", ours, " one sends ", sent_bytes, " bytes and the other expects ",
                         expected_bytes);
  }
  return absl::FailedPreconditionError(absl::StrCat("ranks ", RankOf(sender), " and ",
                                                    RankOf(receiver), " disagree on channel ", id_,
                                                    ": ", cause));
}

absl::Status BasicChannel::TimedOut(const Signature& signature, absl::Duration timeout,
                                    absl::Span<const int> awaited_members) const {
  std::string message =
      absl::StrCat("rank ", owner_.rank(), " timed out after ", absl::FormatDuration(timeout),
                   " in ", signature.ToString(), " on channel ", id_);
  std::string_view separator =
      awaited_members.size() == 1 ? ", waiting for rank " : ", waiting for ranks ";
  for (const int member : awaited_members) {
    absl::StrAppend(&message, std::exchange(separator, ", "), RankOf(member));
  }
  return absl::DeadlineExceededError(message + NamingOp(OpLabel::Current()));
}

absl::Status CheckChannel(const Communicator& owner, int id, absl::Span<const int> ranks) {
  const auto refuse = [&](const auto&... cause) {
    return InvalidArgument("rank ", owner.rank(), " cannot open channel ", id, " over ranks [",
                           absl::StrJoin(ranks, ","), "]: ", cause...);
  };
  if (id < 0 || id > Communicator::kMaxChannelId) {
    return refuse("ids run from 0 to ", Communicator::kMaxChannelId);
  }
  std::vector<bool> is_member(owner.size());
  for (const int rank : ranks) {
    if (rank < 0 || rank >= owner.size()) return refuse("there is no rank ", rank);
    if (is_member[rank]) return refuse("rank ", rank, " is listed twice");
    is_member[rank] = true;
  }
  return is_member[owner.rank()] ? absl::OkStatus() : refuse("it is not a member");
}

}  // namespace weft::runtime::comm
