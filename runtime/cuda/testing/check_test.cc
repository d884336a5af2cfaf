#include "runtime/cuda/testing/check.h"

#include "autograd/testing/status_matchers.h"
#include "gtest/gtest.h"
#include "runtime/cuda/kernel.h"
#include "runtime/cuda/testing/emulator/streams.h"

namespace weft::runtime::cuda {
namespace {

enum class Flaw { kNone, kSkipsLast, kNotInPlace, kChangesOperand };
Flaw flaw = Flaw::kNone;

Kernel PrepareNeg(const BoundNode& bound) {
  return {[size = bound.result().size()](const KernelCall& call) {
    auto* x = static_cast<float*>(call.operands[0]);
    auto* y = call.result<float>();
    return ToStatus(emulator::Enqueue(call.stream, [=] {
      if (flaw == Flaw::kNotInPlace) y[0] = 0;
      for (int64_t i = 0; i < size - (flaw == Flaw::kSkipsLast); ++i) y[i] = -x[i];
      if (flaw == Flaw::kChangesOperand) x[0] = 0;
      return true;
    }));
  }};
}

const KernelRegistration kNeg({"neg", PrepareNeg});

absl::Status CheckNegWith(Flaw chosen) {
  flaw = chosen;
  Graph graph;
  Value* x = *graph.AddInput(ValueKind::kInput, "x", F32({3}));
  EXPECT_OK(graph.AddNode(*FindOp("neg"), {x}).status());
  return CheckOnDevice(graph, {{"x", Literal({3}, {1, 2, 3})}}, 0);
}

TEST(Check, FindsEachKindOfFlaw) {
  EXPECT_OK(CheckNegWith(Flaw::kNone));
  EXPECT_THAT(CheckNegWith(Flaw::kSkipsLast), FailsWith("element 2"));
  EXPECT_THAT(CheckNegWith(Flaw::kNotInPlace), FailsWith("in place"));
  EXPECT_THAT(CheckNegWith(Flaw::kChangesOperand), FailsWith("changed operand 0"));
}

TEST(Check, FailsForAnOpThatItCannotCheck) {
  EXPECT_THAT(CheckOpCases({"exp"}, DType::kF32), FailsWith("has no CUDA kernel"));
  EXPECT_THAT(CheckOpCases({"cube"}, DType::kF32), FailsWith("no op case"));
}

}  // namespace
}  // namespace weft::runtime::cuda
