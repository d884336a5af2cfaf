// The ranks of one communicator of the stand-in for NCCL, and the calls that they have started.
#pragma once

#include <nccl.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <map>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

namespace weft::runtime::cuda::emulator {

struct NcclCall {
  enum class Kind : uint8_t {
    kAllReduce,
    kReduceScatter,
    kAllGather,
    kReduce,
    kBroadcast,
    kSend,
    kRecv
  };

  bool is_collective() const { return kind != Kind::kSend && kind != Kind::kRecv; }
  // 0 for a type that the stand-in lacks.
  size_t bytes() const;

  Kind kind;
  const std::byte* in;
  std::byte* out;
  size_t count;
  ncclDataType_t type;
  ncclRedOp_t op = ncclSum;
  int other = 0;  // The root or the peer.
  bool captured = false;
  bool done = false;
};

// Thread-safe. Nothing is buffered: a call ends only once all its parties have started it. Calls
// that do not match never end, and leave an error.
class Clique {
 public:
  explicit Clique(int size) : devices_(size, kAbsent), collectives_(size) {}

  int size() const { return static_cast<int>(devices_.size()); }
  // Waits for all ranks. Returns their devices, or nothing if the rank is taken.
  std::vector<int> Join(int rank, int device);

  // The calls must stay where they are until they are done or withdrawn.
  void Start(int rank, std::vector<NcclCall>& calls);
  bool AreDone(const std::vector<NcclCall>& calls);
  void Withdraw(int rank);
  std::string error();

 private:
  static constexpr int kAbsent = -1;
  using Queue = std::deque<NcclCall*>;
  struct Wire {
    Queue sends;
    Queue receives;
  };

  bool Match(const NcclCall& a, const NcclCall& b);
  void RunCollectives();
  void RunTransfers(Wire& wire);

  std::mutex mutex_;
  std::condition_variable joined_;
  std::vector<int> devices_;
  std::vector<Queue> collectives_;             // By rank.
  std::map<std::pair<int, int>, Wire> wires_;  // By sender and receiver.
  std::string error_;
};

}  // namespace weft::runtime::cuda::emulator
