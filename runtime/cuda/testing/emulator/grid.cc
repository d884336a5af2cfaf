// Runs the threads of a kernel as fibers, in a random order.
#include <algorithm>
#include <bit>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <vector>

#include "runtime/cuda/testing/emulator/fiber.h"
#include "runtime/cuda/testing/emulator/intrinsics.h"
#include "runtime/cuda/testing/emulator/machine.h"
#include "runtime/cuda/testing/emulator/simt.h"

uint3 threadIdx;
uint3 blockIdx;
dim3 blockDim;
dim3 gridDim;

// The linker puts these around all the static __shared__ variables, if there are any.
extern char static_shared_begin[] asm("__start_weft_shared") __attribute__((weak));
extern char static_shared_end[] asm("__stop_weft_shared") __attribute__((weak));

namespace weft::runtime::cuda::emulator {
namespace {

constexpr unsigned kLanes = 32;

uint3 Unflatten(uint64_t index, dim3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

struct WarpCall {
  WarpOp op;
  unsigned mask;
  uint64_t value;
  int selector;
  int width;
  WarpInstruction instruction = nullptr;
  void* operands = nullptr;

  // A lane whose source lies beyond its group of `width` keeps its own value.
  unsigned SourceFor(unsigned lane) const {
    const unsigned first = lane & -width;
    if (op == WarpOp::kShuffle) return first + (selector & (width - 1));
    const unsigned offset = selector % kLanes;
    const unsigned source = op == WarpOp::kShuffleXor ? lane ^ offset : lane + offset;
    return source < first + width ? source : lane;
  }
};

constexpr size_t kCopyBytes = 16;

struct PendingCopy {
  const void* from;
  void* to;
  int commits = 0;  // Since it started.

  void Finish() const {
    std::memset(to, 0, kCopyBytes);
    if (from != nullptr) std::memcpy(to, from, kCopyBytes);
  }
};

struct Thread {
  uint3 index;
  unsigned number;
  Fiber* fiber = nullptr;  // Only while it has started and not ended.
  WarpCall call;
  uint64_t answer;
  std::vector<PendingCopy> copies;
};

struct Warp {
  unsigned live = 0;
  unsigned waiting = 0;
};

// Fibers outlive a launch, and a thread that never waits hands its fiber on without a switch.
struct FiberPool {
  std::vector<std::unique_ptr<Fiber>> all;
  std::vector<Fiber*> idle;
};

class BlockRunner;
BlockRunner* running = nullptr;

class BlockRunner {
 public:
  BlockRunner(dim3 block, size_t shared_bytes, const std::function<void()>& body)
      : body_(body),
        threads_(size_t{block.x} * block.y * block.z),
        warps_((threads_.size() + kLanes - 1) / kLanes),
        warp_order_(warps_.size()),
        dynamic_shared_(shared_bytes) {
    for (unsigned i = 0; i < threads_.size(); ++i) threads_[i] = {Unflatten(i, block), i};
    std::iota(warp_order_.begin(), warp_order_.end(), 0);
  }

  cudaError_t Run() {
    Poison(static_shared_begin, static_shared_end - static_shared_begin);
    Poison(dynamic_shared_.data(), dynamic_shared_.size());
    for (const Thread& thread : threads_) WarpOf(thread).live |= BitOf(thread);
    live_ = threads_.size();
    ReleaseBlock();
    host_.SwitchTo(Resume());
    if (error_ != cudaSuccess) pool_ = {};
    return error_;
  }

  std::vector<char>& dynamic_shared() { return dynamic_shared_; }
  std::vector<PendingCopy>& pending_copies() { return current_->copies; }

  // Unwinds nothing, so no caller may own memory.
  [[noreturn]] void Trap(cudaError_t error, const char* why) {
    error_ = error;
    machine_.complaint = why;
    if (at_barrier_ > 0) machine_.complaint += "; a barrier waits at " + barrier_.ToString();
    current_->fiber->SwitchTo(host_);
    __builtin_unreachable();
  }

  void SyncBlock(Site site) {
    if (site != last_reached_) {
      last_reached_ = site;
      skip_last_reached_ = machine_.hooks.ReachBarrier(site);
    }
    if (skip_last_reached_) return;
    if (at_barrier_ > 0 && site != barrier_) {
      Trap(cudaErrorLaunchFailure, "the threads of a block reach different barriers");
    }
    barrier_ = site;
    if (++at_barrier_ == threads_.size()) ReleaseBlock();
    Yield();
  }

  uint64_t MeetWarp(const WarpCall& call) {
    Thread& self = *current_;
    if ((call.mask & BitOf(self)) == 0) Trap(cudaErrorLaunchFailure, "a mask omits its own lane");
    if (!std::has_single_bit<unsigned>(call.width) || call.width > int{kLanes}) {
      Trap(cudaErrorLaunchFailure, "a shuffle's width is not a power of two up to 32");
    }
    self.call = call;
    WarpOf(self).waiting |= BitOf(self);
    ReleaseWarpIfMet(self);
    Yield();
    return self.answer;
  }

 private:
  static unsigned BitOf(const Thread& thread) { return 1u << thread.number % kLanes; }
  Warp& WarpOf(const Thread& thread) { return warps_[thread.number / kLanes]; }
  Thread* LanesOf(const Thread& thread) { return &threads_[thread.number / kLanes * kLanes]; }

  static FiberPool& Pool() {
    static auto* const kPool = new FiberPool;
    return *kPool;
  }

  static void Work() {
    while (true) {
      running->body_();
      running->Exit();
    }
  }

  // `ready_` is a stack, so one warp gets as far ahead of the others as the barriers let it.
  void ReleaseBlock() {
    at_barrier_ = 0;
    std::ranges::shuffle(warp_order_, machine_.random);
    for (const unsigned warp : warp_order_) MakeReady(&threads_[warp * kLanes], warps_[warp].live);
  }

  void MakeReady(Thread* lanes, unsigned chosen) {
    const unsigned scramble = machine_.random() % kLanes;
    for (unsigned i = 0; i < kLanes; ++i) {
      if (chosen >> (i ^ scramble) & 1) ready_.push_back(&lanes[i ^ scramble]);
    }
  }

  // Lanes that have exited need not come, but their values are undefined.
  void ReleaseWarpIfMet(const Thread& member) {
    Warp& warp = WarpOf(member);
    const WarpCall& call = member.call;
    const unsigned party = call.mask & warp.live;
    if ((party & ~warp.waiting) != 0) return;
    Thread* lanes = LanesOf(member);
    unsigned ballot = 0;
    for (unsigned rest = party; rest != 0; rest &= rest - 1) {
      const Thread& lane = lanes[std::countr_zero(rest)];
      if (lane.call.op != call.op || lane.call.mask != call.mask) return;
      if (lane.call.instruction != call.instruction) return;
      if (lane.call.value != 0) ballot |= BitOf(lane);
    }
    if (call.op == WarpOp::kTogether) {
      if (party != ~0u) Trap(cudaErrorLaunchFailure, "a matrix instruction needs a whole warp");
      std::array<void*, kLanes> operands;
      for (unsigned lane = 0; lane < kLanes; ++lane) operands[lane] = lanes[lane].call.operands;
      call.instruction(operands);
    }
    for (unsigned rest = party; rest != 0; rest &= rest - 1) {
      const unsigned lane = std::countr_zero(rest);
      const unsigned source = lanes[lane].call.SourceFor(lane);
      const uint64_t shuffled = party >> source & 1 ? lanes[source].call.value : kPoison;
      lanes[lane].answer = call.op == WarpOp::kBallot ? ballot : shuffled;
    }
    warp.waiting &= ~party;
    MakeReady(lanes, party);
  }

  // Makes the next ready thread the current one.
  Fiber& Resume() {
    if (ready_.empty()) {
      Trap(cudaErrorLaunchFailure, "threads wait for others that exited or wait elsewhere");
    }
    current_ = ready_.back();
    ready_.pop_back();
    threadIdx = current_->index;
    if (current_->fiber == nullptr) {
      if (pool_.idle.empty()) {
        pool_.idle.push_back(pool_.all.emplace_back(std::make_unique<Fiber>(Work)).get());
      }
      current_->fiber = pool_.idle.back();
      pool_.idle.pop_back();
    }
    return *current_->fiber;
  }

  void Yield() {
    Fiber& own = *current_->fiber;
    Fiber& next = Resume();
    if (&next != &own) own.SwitchTo(next);
  }

  // Returns when the fiber has been given to a new thread, perhaps of a later launch.
  void Exit() {
    Thread& self = *current_;
    if (!self.copies.empty()) Trap(cudaErrorLaunchFailure, "a thread left its copies running");
    Warp& warp = WarpOf(self);
    warp.live &= ~BitOf(self);
    for (unsigned rest = warp.waiting; rest != 0; rest &= (rest - 1) & warp.waiting) {
      ReleaseWarpIfMet(LanesOf(self)[std::countr_zero(rest)]);
    }
    Fiber& own = *self.fiber;
    pool_.idle.push_back(&own);
    Fiber& next = --live_ == 0 ? host_ : Resume();
    self.fiber = nullptr;
    if (&next != &own) own.SwitchTo(next);
  }

  Machine& machine_ = Machine::Get();
  FiberPool& pool_ = Pool();
  const std::function<void()>& body_;
  Fiber host_;
  std::vector<Thread> threads_;
  std::vector<Warp> warps_;
  std::vector<unsigned> warp_order_;
  std::vector<char> dynamic_shared_;
  std::vector<Thread*> ready_;
  Thread* current_ = nullptr;
  size_t live_ = 0;
  size_t at_barrier_ = 0;
  Site barrier_;
  Site last_reached_;
  bool skip_last_reached_ = false;
  cudaError_t error_ = cudaSuccess;
};

}  // namespace

cudaError_t RunGrid(dim3 grid, dim3 block, size_t shared_bytes, const std::function<void()>& body) {
  gridDim = grid;
  blockDim = block;
  BlockRunner runner(block, shared_bytes, body);
  running = &runner;

  // A stride that shares no factor with the count visits every block once.
  std::mt19937_64& random = Machine::Get().random;
  const uint64_t blocks = uint64_t{grid.x} * grid.y * grid.z;
  uint64_t stride = random() % blocks;
  while (std::gcd(stride, blocks) != 1) ++stride;
  cudaError_t error = cudaSuccess;
  for (uint64_t done = 0, at = random() % blocks; done < blocks && error == cudaSuccess; ++done) {
    at = (at + stride) % blocks;
    blockIdx = Unflatten(at, grid);
    error = runner.Run();
  }
  running = nullptr;
  return error;
}

void* DynamicSharedMemory() { return running->dynamic_shared().data(); }

bool IsInDynamicShared(const void* address, size_t bytes) {
  const std::vector<char>& shared = running->dynamic_shared();
  const auto offset =
      reinterpret_cast<uintptr_t>(address) - reinterpret_cast<uintptr_t>(shared.data());
  return offset < shared.size() && bytes <= shared.size() - offset;
}

void Trap(cudaError_t error, const char* why) { running->Trap(error, why); }

void SyncBlock(const char* file, int line) { running->SyncBlock({file, line}); }

uint64_t MeetWarp(WarpOp op, unsigned mask, uint64_t value, int selector, int width) {
  return running->MeetWarp({op, mask, value, selector, width});
}

void RunTogether(WarpInstruction instruction, void* operands) {
  running->MeetWarp({WarpOp::kTogether, ~0u, 0, 0, kLanes, instruction, operands});
}

void StartCopy(const void* from, void* to) {
  if ((reinterpret_cast<uintptr_t>(from) | reinterpret_cast<uintptr_t>(to)) % kCopyBytes != 0) {
    Trap(cudaErrorMisalignedAddress, "an asynchronous copy is misaligned");
  }
  if (!IsInDynamicShared(to, kCopyBytes)) {
    Trap(cudaErrorIllegalAddress, "an asynchronous copy must go to shared memory");
  }
  Poison(to, kCopyBytes);
  running->pending_copies().push_back({from, to});
}

void WaitForCopies() {
  for (const PendingCopy& copy : running->pending_copies()) copy.Finish();
  running->pending_copies().clear();
}

void CommitCopies() {
  for (PendingCopy& copy : running->pending_copies()) ++copy.commits;
}

void WaitForGroups(int unfinished) {
  std::vector<PendingCopy>& copies = running->pending_copies();
  auto copy = copies.begin();
  for (; copy != copies.end() && copy->commits > unfinished; ++copy) copy->Finish();
  copies.erase(copies.begin(), copy);
}

}  // namespace weft::runtime::cuda::emulator
