// A stack of its own, and a switch between stacks that takes a few nanoseconds. swapcontext would
// make a system call each time, and a warp's reduction switches 160 times.
#pragma once

#include <cstddef>

namespace weft::runtime::cuda::emulator {

// Only one host thread at a time may use fibers.
class Fiber {
 public:
  // Stands for the calling thread.
  Fiber();
  // `entry` never returns. Destroying the fiber abandons its frames.
  explicit Fiber(void (*entry)());
  ~Fiber();
  Fiber(const Fiber&) = delete;
  Fiber& operator=(const Fiber&) = delete;

  // This must be the running fiber. Returns when another switches back.
  void SwitchTo(Fiber& next);

 private:
  static void Start(Fiber* fiber);

  void* stack_pointer_ = nullptr;
  void (*entry_)() = nullptr;
  void* mapping_ = nullptr;

  // For the sanitizers, which must be told of every switch.
  [[maybe_unused]] const void* stack_bottom_ = nullptr;
  [[maybe_unused]] size_t stack_bytes_ = 0;
  [[maybe_unused]] Fiber* resumed_by_ = nullptr;
  [[maybe_unused]] void* race_context_ = nullptr;
};

}  // namespace weft::runtime::cuda::emulator
