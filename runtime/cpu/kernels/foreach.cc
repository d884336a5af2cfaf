// Elementwise ops on lists of tensors.
#include <array>
#include <cmath>
#include <string>

#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/tensor_list.h"

namespace weft::runtime {
namespace {

// One element of each list, and the node's scalar. Terms of lists that the op lacks are
// unspecified.
struct Terms {
  float a, b, c, scalar;
};

template <typename Function>
KernelRegistration RegisterForeach(const std::string& op, Function) {
  return KernelRegistration(
      {"foreach_" + op, [](const KernelSetup& setup) {
         const size_t length = setup.results.size();
         const auto scalar = static_cast<float>(setup.node.attr<double>("scalar"));
         return Kernel(
             [=, tensors = TensorList(setup, static_cast<int>(length))](const KernelCall& call) {
               tensors.ForEachSpan(call.pool, [&](size_t tensor, int64_t first, int64_t count) {
                 const auto list = [&](size_t which) {
                   return call.operand((which * length + tensor) % call.operands.size()) + first;
                 };
                 const float* a = list(0);
                 const float* b = list(1);
                 const float* c = list(2);
                 float* out = call.result(tensor) + first;
                 for (int64_t i = 0; i < count; ++i)
                   out[i] = Function()(Terms{a[i], b[i], c[i], scalar});
               });
             });
       }});
}

const std::array kKernels = {
    RegisterForeach("neg", [](Terms x) { return -x.a; }),
    RegisterForeach("reciprocal", [](Terms x) { return 1 / x.a; }),
    RegisterForeach("sqrt", [](Terms x) { return std::sqrt(x.a); }),
    RegisterForeach("add", [](Terms x) { return x.a + x.b; }),
    RegisterForeach("sub", [](Terms x) { return x.a - x.b; }),
    RegisterForeach("mul", [](Terms x) { return x.a * x.b; }),
    RegisterForeach("div", [](Terms x) { return x.a / x.b; }),
    RegisterForeach("add_scalar", [](Terms x) { return x.a + x.scalar; }),
    RegisterForeach("sub_scalar", [](Terms x) { return x.a - x.scalar; }),
    RegisterForeach("mul_scalar", [](Terms x) { return x.a * x.scalar; }),
    RegisterForeach("div_scalar", [](Terms x) { return x.a / x.scalar; }),
    RegisterForeach("addcmul", [](Terms x) { return x.a + x.b * x.c * x.scalar; }),
    RegisterForeach("addcdiv", [](Terms x) { return x.a + x.b / x.c * x.scalar; }),
    RegisterForeach("scalar_pow", [](Terms x) { return std::pow(x.scalar, x.a); }),
};

}  // namespace
}  // namespace weft::runtime
