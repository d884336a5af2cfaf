// What back ends share: a checked description of one call, and the errors that they report.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "runtime/comm/communicator.h"

namespace weft::runtime::comm {

enum class CollectiveKind : uint8_t { kAllReduce, kReduceScatter, kAllGather, kAllToAll };

// What all members of a call must agree on.
struct Signature {
  CollectiveKind kind = CollectiveKind::kAllReduce;
  DType dtype = DType::kF32;
  Reduction reduction = Reduction::kSum;
  int64_t count = 0;         // Over all parts.
  uint64_t counts_hash = 0;  // So that `==` also compares how the parts divide `count`.

  std::string ToString() const;  // "all_reduce(sum) of f32[6]"
  bool operator==(const Signature&) const = default;
};

// Text to append to an error message, so that it names the op whose OpLabel is `label`.
std::string NamingOp(std::string_view label);

// A contiguous range of a buffer, in bytes.
struct Part {
  int64_t offset = 0;
  int64_t size = 0;
};

// One member's call. An all-reduce is described as a reduce-scatter of equal slices.
struct Collective {
  Signature signature;
  const std::byte* in = nullptr;
  std::byte* out = nullptr;
  std::vector<Part> sends;     // By member: the part of `in` that is for it.
  std::vector<Part> receives;  // By member: the part of `out` that its data goes into.
};

// Checks each call and hands it to a back end as a Collective.
class BasicChannel : public Channel {
 public:
  // The arguments must have passed CheckChannel.
  BasicChannel(Communicator& owner, int id, absl::Span<const int> ranks);

  int index() const final { return index_; }
  int size() const final { return static_cast<int>(ranks_.size()); }

  absl::Status AllReduce(const void* in, void* out, int64_t count, DType dtype,
                         Reduction reduction) final;
  absl::Status ReduceScatter(const void* in, void* out, absl::Span<const int64_t> counts,
                             DType dtype, Reduction reduction) final;
  absl::Status AllGather(const void* in, void* out, absl::Span<const int64_t> counts,
                         DType dtype) final;
  absl::Status AllToAll(const void* in, absl::Span<const int64_t> send_bytes, void* out,
                        absl::Span<const int64_t> receive_bytes) final;

 protected:
  // May change `call`.
  virtual absl::Status Run(Collective& call) = 0;

  int id() const { return id_; }
  int RankOf(int member) const { return ranks_[member]; }

  // Checks that the call `sent` by `sender`, with `sent_bytes` for `receiver`, matches the
  // receiver's own `call`.
  absl::Status CheckMatch(int sender, const Signature& sent, int64_t sent_bytes, int receiver,
                          const Collective& call) const;
  absl::Status TimedOut(const Signature& signature, absl::Duration timeout,
                        absl::Span<const int> awaited_members) const;

 private:
  // Fills in the offsets and sizes of consecutive parts that have counts[i] elements each.
  absl::Status LayOut(absl::Span<const int64_t> counts, int64_t element_bytes,
                      std::vector<Part>& parts) const;
  // Runs `call_`, unless `checked` is an error, and aborts the job on any failure.
  absl::Status Submit(absl::Status checked, const void* in, void* out);

  Communicator& owner_;
  int id_;
  std::vector<int> ranks_;
  int index_;
  Collective call_;
};

// Whether `owner` may open such a channel.
absl::Status CheckChannel(const Communicator& owner, int id, absl::Span<const int> ranks);

}  // namespace weft::runtime::comm
