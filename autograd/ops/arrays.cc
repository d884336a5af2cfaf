// Tensor arrays, which carry a loop's results out of it. An array is a tensor whose first axis
// counts its slots, indexed by a value that is known only at run time.
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

ResultTypes InferRead(const Node& node) {
  TensorType slot = node.operand(0)->type();
  if (slot.rank() == 0 || slot.dtype == DType::kBool)
    return InvalidArgument("an array has slots of numbers");
  WEFT_RETURN_IF_ERROR(ExpectType(node, 1, I32({})));
  slot.shape.erase(slot.shape.begin());
  return Types{slot};
}

Tensor IsSlot(Tensor array, Tensor index) {
  return Reshape(Equal(Iota(array.builder(), array.dim(0)), index),
                 Join({array.dim(0)}, Shape(array.rank() - 1, 1)));
}

const OpRegistration kArrayRead({
    .name = "array_read",
    .min_operands = 2,
    .infer = InferRead,
    .decompose =
        [](Builder&, const Node&, Operands x) {
          return Tensors{Sum(WhereOrZero(IsSlot(x[0], x[1]), x[0]), {0})};
        },
    .gradient = ToFirstOperand([](GradientCall& call) {
      return ArrayWrite(ZerosLike(call.operand(0)), call.operand(1), call.incoming());
    }),
    .index = IndexOperand{.operand = 1},
});

const OpRegistration kArrayWrite({
    .name = "array_write",
    .min_operands = 3,
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_ASSIGN_OR_RETURN(const Types slot, InferRead(node));
      WEFT_RETURN_IF_ERROR(ExpectType(node, 2, slot[0]));
      return SameAsFirst(node);
    },
    .decompose = [](Builder&, const Node&,
                    Operands x) { return Tensors{Where(IsSlot(x[0], x[1]), x[2], x[0])}; },
    .gradient =
        [](GradientCall& call) {
          call.Give(0, [&] {
            return ArrayWrite(call.incoming(), call.operand(1), ZerosLike(call.operand(2)));
          });
          call.Give(2, [&] { return ArrayRead(call.incoming(), call.operand(1)); });
        },
    .index = IndexOperand{.operand = 1},
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor NewArray(Builder& builder, int64_t slots, const TensorType& slot) {
  return Constant(builder, {slot.dtype, Join({slots}, slot.shape)}, {0});
}

Tensor ArrayRead(Tensor array, Tensor index) {
  return array.builder().Op("array_read", {array, index});
}

Tensor ArrayWrite(Tensor array, Tensor index, Tensor value) {
  return array.builder().Op("array_write", {array, index, value});
}

}  // namespace weft
