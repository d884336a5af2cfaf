#include "runtime/cuda/testing/emulator/fiber.h"

#include <sanitizer/asan_interface.h>
#include <sanitizer/tsan_interface.h>
#include <sys/mman.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>

// Pushes the registers that the System V ABI has a callee keep, and pops those of another stack.
// A new fiber finds `argument` as its first parameter.
extern "C" void WeftSwitchStack(void* argument, void** save, void* load);
asm(R"(
    .pushsection .text
    .p2align 4
    .type WeftSwitchStack, @function
WeftSwitchStack:
    .irp name, rbp, rbx, r12, r13, r14, r15
    push %\name
    .endr
    mov %rsp, (%rsi)
    mov %rdx, %rsp
    .irp name, r15, r14, r13, r12, rbx, rbp
    pop %\name
    .endr
    ret
    .size WeftSwitchStack, . - WeftSwitchStack
    .popsection
)");

namespace weft::runtime::cuda::emulator {
namespace {

constexpr size_t kStackBytes = size_t{256} << 10;
constexpr size_t kGuardBytes = 4096;
constexpr int kSavedRegisters = 6;

}  // namespace

Fiber::Fiber() {
#if __has_feature(thread_sanitizer)
  race_context_ = __tsan_get_current_fiber();
#endif
}

Fiber::Fiber(void (*entry)()) : entry_(entry) {
  mapping_ = mmap(nullptr, kStackBytes, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping_ == MAP_FAILED || mprotect(mapping_, kGuardBytes, PROT_NONE) != 0) {
    std::perror("cannot map a stack for an emulated thread");
    std::abort();
  }
  stack_bottom_ = mapping_;
  stack_bytes_ = kStackBytes;

  // Stacks that all began at the same offset would compete for a few sets of the cache.
  static size_t made = 0;
  const size_t stagger = made++ % 64 * 320;
  auto* top = reinterpret_cast<void**>(static_cast<char*>(mapping_) + kStackBytes - stagger);
  *--top = nullptr;  // Where Start would return to.
  *--top = reinterpret_cast<void*>(&Start);
  std::fill_n(top - kSavedRegisters, kSavedRegisters, nullptr);
  stack_pointer_ = static_cast<void*>(top - kSavedRegisters);
#if __has_feature(thread_sanitizer)
  race_context_ = __tsan_create_fiber(0);
#endif
}

Fiber::~Fiber() {
  if (mapping_ == nullptr) return;
#if __has_feature(thread_sanitizer)
  __tsan_destroy_fiber(race_context_);
#endif
  ASAN_UNPOISON_MEMORY_REGION(mapping_, kStackBytes);
  munmap(mapping_, kStackBytes);
}

void Fiber::Start(Fiber* fiber) {
#if __has_feature(address_sanitizer)
  Fiber& from = *fiber->resumed_by_;
  __sanitizer_finish_switch_fiber(nullptr, &from.stack_bottom_, &from.stack_bytes_);
#endif
  fiber->entry_();
}

void Fiber::SwitchTo(Fiber& next) {
#if __has_feature(address_sanitizer)
  void* fake_stack = nullptr;
  next.resumed_by_ = this;
  __sanitizer_start_switch_fiber(&fake_stack, next.stack_bottom_, next.stack_bytes_);
#elif __has_feature(thread_sanitizer)
  __tsan_switch_to_fiber(next.race_context_, 0);
#endif
  WeftSwitchStack(&next, &stack_pointer_, next.stack_pointer_);
#if __has_feature(address_sanitizer)
  __sanitizer_finish_switch_fiber(fake_stack, &resumed_by_->stack_bottom_,
                                  &resumed_by_->stack_bytes_);
#endif
}

}  // namespace weft::runtime::cuda::emulator
