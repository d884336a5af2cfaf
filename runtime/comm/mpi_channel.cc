#include "runtime/comm/mpi_channel.h"

#include <algorithm>
#include <cstring>

#include "autograd/base/status.h"
#include "runtime/comm/mpi_library.h"
#include "runtime/comm/reduce.h"

namespace weft::runtime::comm {
namespace {

// Starts every message. Each pair of members exchanges at least one, so both see any mismatch.
struct Header {
  Signature signature;
  int64_t part_bytes = 0;
};

constexpr int64_t kHeaderBytes = 64;  // Keeps the data after it aligned.
static_assert(sizeof(Header) <= kHeaderBytes);

// The most data in flight in each direction, summed over all peers.
constexpr int64_t kBytesInFlight = 1 << 20;
constexpr int64_t kSmallestPiece = 16 << 10;

int64_t PieceBytesFor(int members) {
  const int64_t share = kBytesInFlight / std::max(members - 1, 1);
  return std::max<int64_t>(share / kSmallestPiece, 1) * kSmallestPiece;
}

}  // namespace

MpiChannel::MpiChannel(Communicator& owner, int id, absl::Span<const int> ranks, MpiJob& job,
                       absl::Duration timeout)
    : BasicChannel(owner, id, ranks),
      job_(job),
      timeout_(timeout),
      piece_bytes_(PieceBytesFor(size())),
      scratch_(std::make_unique_for_overwrite<std::byte[]>((kHeaderBytes + piece_bytes_) * 2 *
                                                           (size() - 1))),
      requests_(2 * ranks.size(), Mpi().request_null),
      sources_(ranks.size()) {}

absl::Status MpiChannel::Run(Collective& call) {
  job_.NoteCall(call.signature, id());
  switch (call.signature.kind) {
    case CollectiveKind::kAllReduce:
      return RunAllReduce(call);
    case CollectiveKind::kReduceScatter:
      return Exchange(call, Arrivals::kReduce);
    case CollectiveKind::kAllGather:
    case CollectiveKind::kAllToAll:
      break;
  }
  return Exchange(call, Arrivals::kPlace);
}

absl::Status MpiChannel::RunAllReduce(Collective& call) {
  // With two members or a small buffer, a single exchange is cheapest: everyone reduces everything.
  const Part whole = {0, call.signature.count * SizeOf(call.signature.dtype)};
  if (size() <= 2 || whole.size <= kSmallestPiece / size()) {
    std::ranges::fill(call.sends, whole);
    std::ranges::fill(call.receives, whole);
    return Exchange(call, Arrivals::kReduce);
  }
  WEFT_RETURN_IF_ERROR(Exchange(call, Arrivals::kReduce));
  // All-gather the reduced slices, which is the same exchange in reverse.
  call.in = call.out;
  call.sends.swap(call.receives);
  return Exchange(call, Arrivals::kPlace);
}

absl::Status MpiChannel::Exchange(const Collective& call, Arrivals arrivals) {
  const Part own = call.sends[index()];
  WEFT_RETURN_IF_ERROR(CheckMatch(index(), call.signature, own.size, index(), call));
  const int64_t longest = std::max(std::ranges::max(call.sends, {}, &Part::size).size,
                                   std::ranges::max(call.receives, {}, &Part::size).size);
  for (int64_t start = 0; start == 0 || start < longest; start += piece_bytes_) {
    WEFT_RETURN_IF_ERROR(job_.PollAbort());
    absl::Status status = Post(call, start);
    if (status.ok()) status = AwaitRequests(call.signature);
    if (!status.ok()) {
      AbandonRequests();
      return status;
    }
    WEFT_RETURN_IF_ERROR(Consume(call, start, arrivals));
  }
  return absl::OkStatus();
}

absl::Status MpiChannel::Post(const Collective& call, int64_t start) {
  // Each member starts with the one after itself, so that they do not all send to the same one at
  // once.
  for (int distance = 1; distance < size(); ++distance) {
    const int peer = (index() + distance) % size();
    if (start == 0 || start < call.receives[peer].size) {
      WEFT_RETURN_IF_ERROR(MpiStatus(
          Mpi().irecv(Slot(peer, kReceive), static_cast<int>(kHeaderBytes + piece_bytes_),
                      Mpi().byte, RankOf(peer), id(), job_.world(), &Request(peer, kReceive))));
    }
    if (const Part part = call.sends[peer]; start == 0 || start < part.size) {
      const Header header = {call.signature, part.size};
      const int64_t bytes = PieceBytes(part, start);
      std::byte* message = Slot(peer, kSend);
      std::memcpy(message, &header, sizeof(header));
      Copy(call.in + part.offset + start, message + kHeaderBytes, bytes);
      WEFT_RETURN_IF_ERROR(
          MpiStatus(Mpi().isend(message, static_cast<int>(kHeaderBytes + bytes), Mpi().byte,
                                RankOf(peer), id(), job_.world(), &Request(peer, kSend))));
    }
  }
  return absl::OkStatus();
}

absl::Status MpiChannel::Consume(const Collective& call, int64_t start, Arrivals arrivals) {
  for (int member = 0; member < size(); ++member) {
    const Part part = call.receives[member];
    if (start == 0 && member != index()) {
      Header header;
      std::memcpy(&header, Slot(member, kReceive), sizeof(header));
      WEFT_RETURN_IF_ERROR(CheckMatch(member, header.signature, header.part_bytes, index(), call));
    }
    if (start >= part.size) continue;
    sources_[member] = member == index() ? call.in + call.sends[member].offset + start
                                         : Slot(member, kReceive) + kHeaderBytes;
    if (arrivals == Arrivals::kPlace) {
      Copy(sources_[member], call.out + part.offset + start, PieceBytes(part, start));
    }
  }
  if (const Part own = call.receives[index()]; arrivals == Arrivals::kReduce && start < own.size) {
    const Signature& signature = call.signature;
    Reduce(signature.dtype, signature.reduction, sources_, {call.out + own.offset + start},
           PieceBytes(own, start) / SizeOf(signature.dtype));
  }
  return absl::OkStatus();
}

int64_t MpiChannel::PieceBytes(Part part, int64_t start) const {
  return std::min(piece_bytes_, part.size - start);
}

absl::Status MpiChannel::AwaitRequests(const Signature& signature) {
  WEFT_ASSIGN_OR_RETURN(const bool in_time,
                        job_.Await(absl::MakeSpan(requests_), timeout_, MpiJob::OnAbort::kStop));
  if (in_time) return absl::OkStatus();
  std::vector<int> awaited;
  for (int member = 0; member < size(); ++member) {
    int done = 0;
    Mpi().testall(2, &Request(member, kReceive), &done, MPI_STATUSES_IGNORE);
    if (done == 0) awaited.push_back(member);
  }
  return TimedOut(signature, timeout_, awaited);
}

void MpiChannel::AbandonRequests() {
  for (int member = 0; member < size(); ++member) {
    if (Request(member, kReceive) != Mpi().request_null) Mpi().cancel(&Request(member, kReceive));
  }
  for (MPI_Request& request : requests_) {
    if (request != Mpi().request_null) Mpi().request_free(&request);
  }
}

std::byte* MpiChannel::Slot(int member, Direction direction) const {
  const int peer = member < index() ? member : member - 1;
  return scratch_.get() + (((2 * peer) + direction) * (kHeaderBytes + piece_bytes_));
}

MPI_Request& MpiChannel::Request(int member, Direction direction) {
  return requests_[(2 * member) + direction];
}

}  // namespace weft::runtime::comm
