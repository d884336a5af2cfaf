// `dispatch` and `combine`. Each member *owns* some rows, and its mask marks those that it *uses*
// among the rows of the whole group. Members first tell each owner which of its rows they use. Then
// only those move: to their users in `dispatch`, and back to their owners in `combine`.
#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/base/window.h"
#include "autograd/ir/collectives.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/reduce.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/math/sizes.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {
namespace {

// Rows move in rounds, through two buffers of at most about this size.
constexpr int64_t kStagingBytes = 4 << 20;

Window RowsOfWindow(Window window) {
  window.offset.pop_back();
  window.shape.pop_back();
  return window;
}

class RowExchange {
 public:
  explicit RowExchange(const KernelSetup& setup)
      : dispatches_(Gathers(setup.node)),
        dtype_(setup.result().dtype),
        width_(setup.result().shape.back()),
        row_bytes_(width_ * SizeOf(dtype_)),
        all_(RowsOfWindow(dispatches_ ? setup.result() : setup.operand(0))) {
    const Value& split = dispatches_ ? *setup.node.operand(0) : *setup.node.result();
    for (const int64_t member : GroupOf(setup.node, setup.rank)) {
      if (member == setup.rank) self_ = members_;
      ++members_;
      owned_.push_back(RowsOfWindow(*split.WindowOn(member)));
      owned_rows_.push_back(owned_.back().size());
      most_rows_ = std::max(most_rows_, owned_rows_.back());
    }
    own_rows_.assign(members_, owned_rows_.empty() ? 0 : owned_rows_[self_]);
    const int64_t peers_row_bytes = std::max<int64_t>((members_ - 1) * row_bytes_, 1);
    round_rows_ = std::min(most_rows_, CeilDiv(kStagingBytes, peers_row_bytes));
    staging_bytes_ = AlignInArena(round_rows_ * peers_row_bytes);
    as_user_.resize(members_);
    as_owner_.resize(members_);
    next_.resize(members_);
    terms_.resize(members_);
  }

  int64_t workspace_bytes() const { return 2 * (staging_bytes_ + (members_ * most_rows_)); }

  absl::Status Run(const KernelCall& call) {
    sent_ = received_ = 0;
    WEFT_RETURN_IF_ERROR(ExchangeMarks(call));
    for (int64_t row = 0; row < most_rows_; row += round_rows_) {
      const Range round = {row, row + round_rows_};
      CountBytes(call, round);
      WEFT_RETURN_IF_ERROR(dispatches_ ? Dispatch(call, round) : Combine(call, round));
    }
    if (call.link_bytes != nullptr) *call.link_bytes = std::max(sent_, received_);
    return absl::OkStatus();
  }

 private:
  static std::byte* Outgoing(const KernelCall& call) { return call.workspace; }
  std::byte* Incoming(const KernelCall& call) const { return Outgoing(call) + staging_bytes_; }

  // [members, this rank's rows]: whether that member uses the row.
  bool* Uses(const KernelCall& call) const {
    return reinterpret_cast<bool*>(Incoming(call) + staging_bytes_);
  }

  // Calls visit(row among the owner's, row among the group's) for those that this rank uses.
  template <typename Visit>
  void ForEachRowUsed(const KernelCall& call, int owner, Range round, Visit visit) const {
    const float* mask = call.operand(1);
    ForEachSharedRun(owned_[owner], all_, [&](int64_t in_owned, int64_t in_all, int64_t length) {
      const int64_t end = std::min(in_owned + length, round.end);
      for (int64_t row = std::max(in_owned, round.begin); row < end; ++row) {
        if (const int64_t place = in_all + row - in_owned; mask[place] != 0) visit(row, place);
      }
    });
  }

  // Calls visit(row) for those of this rank's own rows that `user` uses.
  template <typename Visit>
  void ForEachRowUsedBy(const KernelCall& call, int user, Range round, Visit visit) const {
    const int64_t rows = owned_rows_[self_];
    for (int64_t row = round.begin; row < std::min(round.end, rows); ++row) {
      if (Uses(call)[(user * rows) + row]) visit(row);
    }
  }

  absl::Status AllToAll(const KernelCall& call, const void* in, absl::Span<const int64_t> send,
                        void* out, absl::Span<const int64_t> receive) {
    sent_ += std::reduce(send.begin(), send.end()) - send[self_];
    received_ += std::reduce(receive.begin(), receive.end()) - receive[self_];
    return call.channel->AllToAll(in, send, out, receive);
  }

  absl::Status ExchangeMarks(const KernelCall& call) {
    bool* const marks = Uses(call) + (members_ * most_rows_);
    bool* part = marks;
    for (int owner = 0; owner < members_; part += owned_rows_[owner++]) {
      std::fill_n(part, owned_rows_[owner], false);
      ForEachRowUsed(call, owner, {0, most_rows_}, [&](int64_t row, int64_t) { part[row] = true; });
    }
    return AllToAll(call, marks, owned_rows_, Uses(call), own_rows_);
  }

  // A rank does not send rows to itself, so its counts for itself stay 0.
  void CountBytes(const KernelCall& call, Range round) {
    for (int peer = 0; peer < members_; ++peer) {
      if (peer == self_) continue;
      as_user_[peer] = as_owner_[peer] = 0;
      ForEachRowUsed(call, peer, round, [&](int64_t, int64_t) { as_user_[peer] += row_bytes_; });
      ForEachRowUsedBy(call, peer, round, [&](int64_t) { as_owner_[peer] += row_bytes_; });
    }
  }

  const std::byte* OperandRow(const KernelCall& call, int64_t row) const {
    return call.operand<std::byte>(0) + (row * row_bytes_);
  }
  std::byte* ResultRow(const KernelCall& call, int64_t row) const {
    return call.result<std::byte>() + (row * row_bytes_);
  }
  // Returns the row at `cursor`, and advances the cursor by one row.
  std::byte* Take(std::byte*& cursor) const { return std::exchange(cursor, cursor + row_bytes_); }

  absl::Status Dispatch(const KernelCall& call, Range round) {
    std::byte* cursor = Outgoing(call);
    for (int user = 0; user < members_; ++user) {
      if (user == self_) continue;
      ForEachRowUsedBy(call, user, round, [&](int64_t row) {
        comm::Copy(OperandRow(call, row), Take(cursor), row_bytes_);
      });
    }
    WEFT_RETURN_IF_ERROR(AllToAll(call, Outgoing(call), as_owner_, Incoming(call), as_user_));
    cursor = Incoming(call);
    for (int owner = 0; owner < members_; ++owner) {
      ForEachRowUsed(call, owner, round, [&](int64_t row, int64_t place) {
        comm::Copy(owner == self_ ? OperandRow(call, row) : Take(cursor), ResultRow(call, place),
                   row_bytes_);
      });
    }
    return absl::OkStatus();
  }

  absl::Status Combine(const KernelCall& call, Range round) {
    std::byte* cursor = Outgoing(call);
    for (int owner = 0; owner < members_; ++owner) {
      if (owner == self_) continue;
      ForEachRowUsed(call, owner, round, [&](int64_t, int64_t place) {
        comm::Copy(OperandRow(call, place), Take(cursor), row_bytes_);
      });
    }
    WEFT_RETURN_IF_ERROR(AllToAll(call, Outgoing(call), as_user_, Incoming(call), as_owner_));
    std::exclusive_scan(as_owner_.begin(), as_owner_.end(), next_.begin(), int64_t{0});
    ForEachSharedRun(owned_[self_], all_, [&](int64_t in_owned, int64_t in_all, int64_t length) {
      const int64_t end = std::min(in_owned + length, round.end);
      for (int64_t row = std::max(in_owned, round.begin); row < end; ++row)
        SumTerms(call, row, in_all + row - in_owned);
    });
    return absl::OkStatus();
  }

  // Sums the users' terms for one of this rank's rows. Like every reduction, it adds them in the
  // members' order.
  void SumTerms(const KernelCall& call, int64_t row, int64_t place) {
    size_t count = 0;
    for (int user = 0; user < members_; ++user) {
      if (!Uses(call)[(user * owned_rows_[self_]) + row]) continue;
      terms_[count++] = user == self_ ? OperandRow(call, place) : Incoming(call) + next_[user];
      next_[user] += row_bytes_;
    }
    if (count == 0) {
      std::fill_n(ResultRow(call, row), row_bytes_, std::byte{0});
    } else {
      comm::Reduce(dtype_, Reduction::kSum, {terms_.data(), count}, {ResultRow(call, row)}, width_);
    }
  }

  bool dispatches_;
  DType dtype_;
  int64_t width_;
  int64_t row_bytes_;
  Window all_;  // The group's rows.
  int members_ = 0;
  int self_ = 0;
  // For each member: the rows that it owns, how many those are, and how many this rank owns.
  std::vector<Window> owned_;
  std::vector<int64_t> owned_rows_;
  std::vector<int64_t> own_rows_;
  int64_t most_rows_ = 0;   // The most rows that any member owns.
  int64_t round_rows_ = 0;  // How many of each owner's rows move in one round.
  int64_t staging_bytes_ = 0;

  // For each member, in this round: the bytes of its rows that this rank uses, and the bytes of
  // this rank's rows that it uses.
  std::vector<int64_t> as_user_;
  std::vector<int64_t> as_owner_;
  // For each member, the offset of its next term in the incoming buffer.
  std::vector<int64_t> next_;
  std::vector<const std::byte*> terms_;
  int64_t sent_ = 0;
  int64_t received_ = 0;
};

Kernel PrepareSparseCollective(const KernelSetup& setup) {
  const RowExchange exchange(setup);
  return Kernel([own = exchange](const KernelCall& call) mutable { return own.Run(call); },
                exchange.workspace_bytes());
}

const KernelRegistration kDispatch({.op = "dispatch",
                                    .prepare = PrepareSparseCollective,
                                    .handles_bf16 = true});
const KernelRegistration kCombine({.op = "combine",
                                   .prepare = PrepareSparseCollective,
                                   .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
