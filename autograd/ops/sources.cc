// Ops that make a tensor from nothing, or from the random key.
#include <algorithm>
#include <limits>
#include <utility>

#include "autograd/base/random.h"
#include "autograd/ops/element.h"
#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

const OpRegistration kConstant({
    .name = "constant",
    .attributes = {Required<std::vector<double>>("values"), {"shape", Shape()}, {"dtype", "f32"}},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_ASSIGN_OR_RETURN(const DType dtype, DTypeAttribute(node));
      const auto& shape = node.attr<Shape>("shape");
      const auto given = static_cast<double>(node.attr<std::vector<double>>("values").size());
      if (given != 1 && given != UncheckedCount(shape)) {
        return InvalidArgument(given, " values do not fill ", ShapeToString(shape));
      }
      return Types{{dtype, shape}};
    },
    .reference =
        [](ReferenceCall& call) {
          const auto& values = call.node.attr<std::vector<double>>("values");
          const Value& result = *call.node.result();
          ForEachGlobalIndex(call.result().window, result.shape(), [&](int64_t i, int64_t global) {
            call.result()[i] = RoundTo(result.dtype(), values[values.size() == 1 ? 0 : global]);
          });
        },
});

const OpRegistration kIota({
    .name = "iota",
    .attributes = {Required<int64_t>("size")},
    .infer = [](const Node& node) -> ResultTypes {
      const int64_t size = node.attr<int64_t>("size");
      if (size > std::numeric_limits<int32_t>::max())
        return InvalidArgument(size, " is beyond i32");
      return Types{I32({size})};
    },
    .reference =
        [](ReferenceCall& call) {
          Literal& out = call.result();
          for (int64_t i = 0; i < out.size(); ++i)
            out[i] = static_cast<double>(out.window.offset[0] + i);
        },
});

RandomStream StreamOf(const ReferenceCall& call, int key_operand) {
  const Literal& key = call.operand(key_operand);
  const auto word = [&](int i) { return static_cast<int32_t>(key[i]); };
  return StreamFromKey({word(0), word(1), word(2)}, call.node.attr<int64_t>("stream"));
}

const OpRegistration kRandomBits({
    .name = "random_bits",
    .min_operands = 1,
    .attributes = {Required<Shape>("shape"), Required<int64_t>("stream")},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(ExpectType(node, 0, I32({3})));
      return Types{I32(node.attr<Shape>("shape"))};
    },
    .reference =
        [](ReferenceCall& call) {
          const RandomStream stream = StreamOf(call, 0);
          ForEachGlobalIndex(call.result().window, call.node.result()->shape(),
                             [&](int64_t i, int64_t global) {
                               call.result()[i] = static_cast<int32_t>(stream[global]);
                             });
        },
});

const OpRegistration kDropout({
    .name = "dropout",
    .min_operands = 2,
    .attributes = {Required<double>(std::string(kDropoutRate)), Required<int64_t>("stream")},
    .infer = [](const Node& node) -> ResultTypes {
      WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
      WEFT_RETURN_IF_ERROR(ExpectType(node, 1, I32({3})));
      WEFT_RETURN_IF_ERROR(ExpectRate(node));
      return SameAsFirst(node);
    },
    .reference =
        [](ReferenceCall& call) {
          const RandomStream stream = StreamOf(call, 1);
          const double rate = call.node.attr<double>(kDropoutRate);
          ForEachGlobalIndex(call.result().window, call.node.result()->shape(),
                             [&](int64_t i, int64_t global) {
                               if (!DropoutKeeps(stream[global], static_cast<float>(rate))) return;
                               call.result()[i] = call.operand(0)[i] / (1 - rate);
                             });
        },
    // The mask is drawn again, not stored.
    .gradient = ToFirstOperand([](GradientCall& call) {
      return call.builder().Op("dropout", {call.incoming(), call.operand(1)},
                               call.node().attributes());
    }),
    .overwrites = Overwrites({0}),
    .narrowing = Narrowing::kWithOperands,
});

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor Constant(Builder& builder, const TensorType& type, std::vector<double> values) {
  return builder.Op("constant", {},
                    {{"values", std::move(values)},
                     {"shape", type.shape},
                     {"dtype", std::string(DTypeName(type.dtype))}});
}

Tensor ScalarLike(Tensor like, double value) {
  return Constant(like.builder(), {like.dtype(), {}}, {value});
}

Tensor ZerosLike(Tensor like) { return Constant(like.builder(), like.type(), {0}); }

Tensor Iota(Builder& builder, int64_t size) { return builder.Op("iota", {}, {{"size", size}}); }

Tensor RandomBits(Builder& builder, ShapeView shape) {
  return builder.Op("random_bits", {builder.RandomKey()},
                    {{"shape", Join(shape, {})}, {"stream", builder.NewRandomStream()}});
}

Tensor Dropout(Tensor x, double rate) {
  if (rate == 0) return x;
  Builder& builder = x.builder();
  return builder.Op("dropout", {x, builder.RandomKey()},
                    {{std::string(kDropoutRate), rate}, {"stream", builder.NewRandomStream()}});
}

}  // namespace weft
