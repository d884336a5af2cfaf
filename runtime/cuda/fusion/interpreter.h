// The GPU's interpreter for tapes, and the form of program that it runs.
//
// A group of threads takes a row, and goes along it in one or more sweeps. In a sweep each thread
// takes kLanes columns at a time: it starts all of their loads, waits once, and then runs the
// sweep's steps on them. A step leaves its result in registers, for the next step. A result that a
// later step reads also goes to a slot, which is a thread's own part of shared memory.
//
// No row is kept whole, so rows may have any width. What a reduction's result is applied to is
// loaded and computed again, by then from the cache. An RMS norm is:
//
//   scalar sweep   slot 0 = 0
//   sweep          load x; x * x; slot 0 += that
//   scalar sweep   sum slot 0 over the group; divide; add; slot 1 = rsqrt
//   sweep          load x, weight; x * slot 1; * weight, and store
#pragma once

#include <cuda_runtime_api.h>

#include <array>
#include <cstdint>

#include "runtime/cuda/device/types.h"
#include "runtime/cuda/general/walk.h"
#include "runtime/fusion/tape_op.h"

namespace weft::runtime::cuda {

inline constexpr int kLanes = 8;               // 16 bytes of bf16.
inline constexpr int kSlotBytes = kLanes * 4;  // For each thread.
inline constexpr int kMaxTapeThreads = 256;
inline constexpr int kResidentTapeBlocks = 3;  // This leaves 80 registers to a thread.

// Where a step finds an operand.
enum class Source : uint8_t {
  kNone,
  kPrevious,    // The result of the step before.
  kConstant,    // The same bits in every lane.
  kSlot,        // 32 bits for each lane.
  kNarrowSlot,  // bf16, as it was loaded.
};

// A step's op means what it does on a tape, except that kConstant gives its first operand, and a
// reduction combines the lanes of all the group's threads. Decoding a step costs more than most ops
// do, so roundings and stores are part of the step that makes their value.
struct alignas(16) TapeStep {
  static constexpr int16_t kNone = -1;

  TapeOp op;
  std::array<Source, 3> sources = {};
  std::array<uint32_t, 3> values = {};  // A constant's bits, or a slot.
  bool rounds = false;                  // To bf16.
  // In lanes past the end of the row, the result is the second operand. That keeps them from
  // changing a running total.
  bool masked = false;
  int16_t slot = kNone;   // For the result.
  int32_t store = kNone;  // The access that writes the result to a tensor.
};

// Column c of a row is element rows[row] + first_column + c of a tensor.
struct TensorAccess {
  Walk<1> rows;
  int64_t first_column;
  int32_t tensor;
  Element element;
  bool by_group = false;  // The tensor has a row for each group, and not for each row of the tape.
  int16_t slot = 0;       // Of a load.
};

struct IndexRange {
  int32_t begin = 0;
  int32_t end = 0;
};

// Which columns a thread's lanes hold.
enum class LaneOrder : uint8_t {
  kPacked,   // Neighbours, which it moves 16 bytes at a time.
  kStrided,  // Columns a group apart, so that a warp moves neighbours. For unaligned rows.
  kScalar,   // The row's only column, in every lane of every thread.
};

struct Sweep {
  int64_t width;
  IndexRange loads;
  IndexRange steps;
  LaneOrder order;
  // The group waits at a barrier before this sweep, so that no store overwrites what another thread
  // has yet to load.
  bool after_barrier = false;
};

struct TapeGrid {
  int64_t groups() const { return int64_t{row_blocks} * (block_threads / group_threads); }

  int group_threads;  // A power of two up to a warp, or else the whole block.
  int block_threads;
  int row_blocks;     // Their groups take the rows in turn.
  int column_blocks;  // They share each row. There is only one if the tape reduces.
};

// The addresses are the device's.
struct TapeLaunch {
  TapeGrid grid;
  int slots;
  int64_t rows;
  // The sweeps that each group repeats for each of its rows. Those before and after run only once.
  IndexRange row_sweeps;
  int32_t num_sweeps;
  const Sweep* sweeps;
  const TapeStep* steps;
  const TensorAccess* accesses;
};

// As many as fit well within a kernel's 4 KiB of parameters. Each is aligned to 16 bytes.
using TapeTensors = std::array<void*, 256>;

cudaError_t LaunchTape(cudaStream_t stream, const TapeLaunch& launch, const TapeTensors& tensors);

}  // namespace weft::runtime::cuda
