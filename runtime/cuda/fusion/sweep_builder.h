// Collects the loads and steps of one sweep, and finds slots for the values that need them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/cuda/fusion/interpreter.h"

namespace weft::runtime::cuda {

// The arrays that a TapeLaunch points to.
struct SweepList {
  std::vector<Sweep> sweeps;
  std::vector<TapeStep> steps;
  std::vector<TensorAccess> accesses;
  int slots = 0;
};

// A constant, a slot that lasts from one sweep to another, or a load or step of the current sweep.
struct SweepValue {
  enum class Kind : uint8_t { kNone, kConstant, kKept, kLoad, kStep };

  Kind kind = Kind::kNone;
  uint32_t number = 0;  // For a constant, its bits.
};

class SweepBuilder {
 public:
  SweepValue Load(const TensorAccess& access);
  SweepValue Map(TapeOp op, SweepValue a, SweepValue b = {}, SweepValue c = {});
  // Rounds `value` to bf16. Nothing else may read the unrounded value.
  SweepValue Round(SweepValue value);
  void Store(const TensorAccess& access, SweepValue value);
  // kept = value.
  void Keep(SweepValue kept, SweepValue value);
  // total = op(term, total), where `total` is kept.
  void Accumulate(TapeOp op, SweepValue total, SweepValue term, bool masked);

  // Appends the sweep, unless it has no steps. Its own values take slots from `kept_slots` on.
  void Finish(Sweep sweep, int kept_slots, SweepList& list) &&;

 private:
  struct PendingStep {
    TapeStep step;
    std::array<SweepValue, 3> operands;
    std::optional<TensorAccess> store;
  };

  void AssignSlots(int kept_slots, SweepList& list);

  std::vector<TensorAccess> loads_;
  std::vector<PendingStep> steps_;
};

}  // namespace weft::runtime::cuda
