#include "autograd/ops/foreach.h"

#include <algorithm>
#include <array>

#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

// The length is an attribute, so that a wrong number of lists is refused even where it divides
// the operands evenly.
ResultTypes InferLists(const Node& node, int lists) {
  const int64_t length = node.attr<int64_t>("length");
  if (length < 1 || length > node.num_operands() || length * lists != node.num_operands()) {
    return InvalidArgument("it takes ", lists, " lists of length ", length);
  }
  Types results;
  for (int i = 0; i < node.num_operands(); ++i) {
    WEFT_RETURN_IF_ERROR(ExpectFloat(node, i));
    if (i < length) results.push_back(node.operand(i)->type());
    WEFT_RETURN_IF_ERROR(ExpectType(node, i, results[i % length]));
  }
  return results;
}

// `apply` gets one tensor of each list.
OpRegistration ListOp(std::string_view name, int lists,
                      Tensor (*apply)(Operands x, double scalar)) {
  return OpRegistration({
      .name = absl::StrCat("foreach_", name),
      .min_operands = lists,
      .max_operands = OpDef::kAny,
      .attributes = {Required<int64_t>("length"), {"scalar", 1.0}},
      .infer = [=](const Node& node) { return InferLists(node, lists); },
      .decompose =
          [=](Builder&, const Node& node, Operands all) {
            const size_t length = all.size() / lists;
            Tensors results;
            for (size_t position = 0; position < length; ++position) {
              Tensors x;
              for (size_t i = position; i < all.size(); i += length) x.push_back(all[i]);
              results.push_back(apply(x, node.attr<double>("scalar")));
            }
            return results;
          },
      .overwrites = [](const Node&, int result) { return std::vector{result}; },
  });
}

const std::array kListOps = {
    ListOp("neg", 1, [](Operands x, double) { return -x[0]; }),
    ListOp("reciprocal", 1, [](Operands x, double) { return Reciprocal(x[0]); }),
    ListOp("sqrt", 1, [](Operands x, double) { return Sqrt(x[0]); }),
    ListOp("add", 2, [](Operands x, double) { return x[0] + x[1]; }),
    ListOp("sub", 2, [](Operands x, double) { return x[0] - x[1]; }),
    ListOp("mul", 2, [](Operands x, double) { return x[0] * x[1]; }),
    ListOp("div", 2, [](Operands x, double) { return x[0] / x[1]; }),
    ListOp("add_scalar", 1, [](Operands x, double s) { return x[0] + s; }),
    ListOp("sub_scalar", 1, [](Operands x, double s) { return x[0] - s; }),
    ListOp("mul_scalar", 1, [](Operands x, double s) { return x[0] * s; }),
    ListOp("div_scalar", 1, [](Operands x, double s) { return x[0] / s; }),
    ListOp("addcmul", 3, [](Operands x, double s) { return x[0] + x[1] * x[2] * s; }),
    ListOp("addcdiv", 3, [](Operands x, double s) { return x[0] + x[1] / x[2] * s; }),
    ListOp("scalar_pow", 1, [](Operands x, double s) { return Pow(ScalarLike(x[0], s), x[0]); }),
};

}  // namespace
}  // namespace weft::autograd

namespace weft {

std::vector<Tensor> ForEach(std::string_view op, const std::vector<std::vector<Tensor>>& lists,
                            double scalar) {
  const std::string name = absl::StrCat("foreach_", op);
  std::vector<Tensor> operands;
  for (const std::vector<Tensor>& list : lists)
    operands.insert(operands.end(), list.begin(), list.end());
  Builder& builder = operands.at(0).builder();
  const size_t length = lists[0].size();
  if (std::ranges::any_of(lists,
                          [&](const std::vector<Tensor>& list) { return list.size() != length; })) {
    builder.Fail(InvalidArgument(name, ": its lists differ in length"));
  }
  return builder.MultiOp(name, operands,
                         {{"length", static_cast<int64_t>(length)}, {"scalar", scalar}}, length);
}

}  // namespace weft
