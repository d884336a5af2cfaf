// The interface through which ranks exchange data, over threads or MPI.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"

namespace weft {

// One rank's end of a sequence of collectives among an ordered group of ranks, its members.
//
// Every member makes the same calls in the same order, each from one thread at a time. A call
// blocks until every member has joined it and this member's buffers are free again, and allocates
// nothing. A call that fails for any reason aborts the communicator and leaves `out` undefined.
//
// Lists of counts have one entry per member, and the parts that they describe lie end to end in
// that order. Any count may be zero, and an empty buffer may be null. `in` and `out` overlap only
// where a call says so.
//
// Reductions fold each element from the first member to the last, so the bits depend on neither the
// back end nor the sizes. bf16 is rounded once, at the end. i32 sums wrap, a bool sum is "any", and
// logsumexp is for floats alone.
class Channel {
 public:
  virtual ~Channel() = default;

  virtual int index() const = 0;  // This rank's place among the members.
  virtual int size() const = 0;

  // Lets calls spin while they wait, which is quicker than sleeping and waking. Use it only if no
  // other thread of this rank needs the caller's core meanwhile.
  virtual void AllowBusyWaits() {}

  // `in` may equal `out`. With a count of zero this is a barrier.
  virtual absl::Status AllReduce(const void* in, void* out, int64_t count, DType dtype,
                                 Reduction reduction) = 0;

  // Member i gets part i of the reduced `in`, which has counts[i] elements. `out` may be this
  // member's own part of `in`.
  virtual absl::Status ReduceScatter(const void* in, void* out, absl::Span<const int64_t> counts,
                                     DType dtype, Reduction reduction) = 0;

  // Part i of `out` gets the counts[i] elements of member i's `in`. `in` may be this member's own
  // part of `out`.
  virtual absl::Status AllGather(const void* in, void* out, absl::Span<const int64_t> counts,
                                 DType dtype) = 0;

  // Part i of `in` goes to member i, and part i of `out` comes from member i.
  virtual absl::Status AllToAll(const void* in, absl::Span<const int64_t> send_bytes, void* out,
                                absl::Span<const int64_t> receive_bytes) = 0;
};

// One rank's view of a job. Thread-safe.
class Communicator {
 public:
  // Ids serve as MPI tags, of which the standard promises 32768. One is kept for aborts.
  static constexpr int kMaxChannelId = 32766;

  virtual ~Communicator() = default;

  virtual int rank() const = 0;
  virtual int size() const = 0;
  virtual int local_size() const = 0;  // How many ranks share this host.
  virtual int local_rank() const = 0;  // This rank's place among them.
  // How long a rank waits for another before it gives up.
  virtual absl::Duration timeout() const = 0;

  // Each of `ranks`, and no other, opens the channel with the same arguments. Opening waits for no
  // one, and opening again gives the same channel, which lives as long as the communicator.
  // Different groups may share an id. A rank may drive channels with different ids at once.
  virtual absl::StatusOr<Channel*> OpenChannel(int id, absl::Span<const int> ranks) = 0;

  // Makes the pending and later calls of every rank fail with `status`, which must be an error.
  // Each rank keeps the first one that reaches it.
  virtual void Abort(const absl::Status& status) = 0;
  // The error that the job was aborted with, or OK. Poll it while waiting for anything but a
  // channel.
  virtual absl::Status PollAbort() = 0;
};

}  // namespace weft
