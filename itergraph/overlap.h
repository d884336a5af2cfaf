// Hides transfers under computation. A collective is a start and a wait, so this only reorders:
//
//   %g = matmul %x, %d             %g = matmul %x, %d
//   %h = matmul %d, %w             %s = all_reduce %g
//   %s = all_reduce %g      ->     %h = matmul %d, %w
//   %r = wait %s                   %r = wait %s
#pragma once

#include <cstdint>

#include "autograd/passes/pass.h"

namespace weft {

inline constexpr int64_t kLeastOverlappedBytes = 1 << 20;

// "overlap": starts each collective as soon as its operand exists, and waits for it just before its
// first use. One that reads an input starts where it is, since starting it early would only hold
// its result for longer. One that sends fewer than `least_bytes` is left alone: handing it to
// another stream would cost more than it hides.
//
// Some transfers keep their places, because a pipeline schedule or a memory budget decides those:
// sends, offloads, reloads, and the starts of parameters' gathers outside the update.
Pass OverlapPass(int64_t least_bytes = kLeastOverlappedBytes);

}  // namespace weft
