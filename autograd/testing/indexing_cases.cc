#include "autograd/testing/indexing_cases.h"

#include <array>
#include <limits>

#include "absl/strings/str_replace.h"
#include "autograd/base/random.h"
#include "autograd/testing/op_cases.h"

namespace weft::autograd {

IndexingCase LargeIndexingCase(DType dtype) {
  constexpr std::string_view kText = R"(
      %x = input : T[5,101,37]
      %odd = input : T[3,300]
      %each = input : i32[5,101,37]
      %rows = input : i32[5,101,1]
      %columns = input : i32[1,1,37]
      %none = input : T[5,0,37]
      %no_indices = input : i32[1,0,1]
      %g0 = gather %x, %each (axis=0)
      %g1 = gather %x, %rows (axis=1)
      %g2 = gather %x, %columns (axis=2)
      %g3 = gather %none, %rows (axis=1)
      %s0 = scatter %x, %each (axis=0, shape=[30,101,37])
      %s1 = scatter %x, %rows (axis=1, shape=[5,30,37])
      %s2 = scatter %x, %rows (axis=1, shape=[1,30,37], reduction=max)
      %s3 = scatter %x, %columns (axis=2, shape=[5,1,30], reduction=min)
      %s4 = scatter %none, %no_indices (axis=1, shape=[5,3,37], reduction=max)
      %c0 = cumsum %x (axis=1, reverse=true)
      %c1 = cumsum %x (axis=2)
      %a0 = argsort %x (axis=1, count=101)
      %a1 = argsort %x (axis=2, count=8, descending=true)
      %a2 = argsort %odd (axis=1, count=300)
      %a3 = argsort %odd (axis=1, count=70, descending=true)
      %a4 = argsort %odd (axis=0, count=1, descending=true))";
  IndexingCase large = {
      OpCase{"large", absl::StrReplaceAll(kText, {{"T", DTypeName(dtype)}})}.Build()};
  using Floats = std::numeric_limits<double>;
  using Ints = std::numeric_limits<int32_t>;
  constexpr std::array kOddFloats = {Floats::quiet_NaN(),
                                     -Floats::quiet_NaN(),
                                     Floats::infinity(),
                                     -Floats::infinity(),
                                     0.0,
                                     -0.0};
  for (const Value* input : large.graph->inputs()) {
    const RandomStream stream(1, 0, input->index());
    Literal& literal = large.inputs[input->name()] = Literal(Window::Whole(input->shape()));
    for (int64_t i = 0; i < literal.size(); ++i) {
      const uint32_t bits = stream[i];
      literal[i] = (bits % 41) - 5.0;
      if (input->name() == "x" || bits / 41 % 4 != 0) continue;
      const double extreme = bits % 2 == 0 ? Ints::min() : Ints::max();
      literal[i] = IsFloat(input->dtype()) ? kOddFloats[bits % kOddFloats.size()] : extreme;
    }
  }
  return large;
}

}  // namespace weft::autograd
