// Collectives built from MPI's point-to-point messages, because MPI's own reductions have no fixed
// order.
#pragma once

#include <mpi.h>

#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "absl/status/status.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "runtime/comm/collective.h"
#include "runtime/comm/communicator.h"
#include "runtime/comm/mpi_job.h"

namespace weft::runtime::comm {

// Data travels in pieces of bounded size between scratch buffers. MPI cannot cancel a send, so it
// is never given the caller's buffer, and a failed call can return while transfers are still under
// way. For the same reason a channel must outlive MPI's last use.
class MpiChannel final : public BasicChannel {
 public:
  MpiChannel(Communicator& owner, int id, absl::Span<const int> ranks, MpiJob& job,
             absl::Duration timeout);

 private:
  enum class Arrivals : bool { kReduce, kPlace };

  absl::Status Run(Collective& call) override;
  absl::Status RunAllReduce(Collective& call);

  // Sends every member its part, and reduces or places what arrives.
  absl::Status Exchange(const Collective& call, Arrivals arrivals);
  // The following deal with the piece that begins `start` bytes into each part.
  absl::Status Post(const Collective& call, int64_t start);
  absl::Status Consume(const Collective& call, int64_t start, Arrivals arrivals);
  int64_t PieceBytes(Part part, int64_t start) const;

  absl::Status AwaitRequests(const Signature& signature);
  void AbandonRequests();

  // Each other member has two slots of scratch and two requests.
  enum Direction : uint8_t { kReceive, kSend };
  std::byte* Slot(int member, Direction direction) const;
  MPI_Request& Request(int member, Direction direction);

  MpiJob& job_;
  absl::Duration timeout_;
  int64_t piece_bytes_;
  std::unique_ptr<std::byte[]> scratch_;
  std::vector<MPI_Request> requests_;
  std::vector<const std::byte*> sources_;
};

}  // namespace weft::runtime::comm
