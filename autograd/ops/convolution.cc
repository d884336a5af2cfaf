// Convolution and its two gradients. Each is linear in both operands, and its gradients are the
// other two, so together they have gradients of any order. A transposed convolution is the input's
// gradient.
#include "autograd/ops/convolution.h"

#include <algorithm>
#include <array>

#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

using enum ConvolutionTensor;

struct ConvolutionOp {
  std::string_view name;
  std::array<ConvolutionTensor, 3> tensors;  // The operands and the result.
};

// In the order of their results.
constexpr auto kConvolutionOps = std::to_array<ConvolutionOp>({
    {"convolution_input_grad", {kY, kWeight, kX}},
    {"convolution_weight_grad", {kY, kX, kWeight}},
    {"convolution", {kX, kWeight, kY}},
});

// Something for each of the three tensors.
template <typename T>
struct ByTensor {
  ByTensor(const std::array<ConvolutionTensor, 3>& tensors, std::array<T, 3> in_that_order) {
    for (int i = 0; i < 3; ++i) (*this)[tensors[i]] = std::move(in_that_order[i]);
  }
  T& operator[](ConvolutionTensor tensor) { return values[static_cast<int>(tensor)]; }

  std::array<T, 3> values;
};

Shape PositionsOf(ShapeView activation) {
  return Join(activation.subspan(1, activation.size() - 2), {});
}
Shape WindowOf(ShapeView weight) { return Join(weight.subspan(2), {}); }

// The gradients take the extents of their result's positions, or of its window, from `size`.
ResultTypes InferConvolution(const ConvolutionOp& op, const Node& node) {
  WEFT_RETURN_IF_ERROR(ExpectFloat(node, 0));
  WEFT_RETURN_IF_ERROR(ExpectDType(node, 1, node.operand(0)->dtype()));
  const int rank = node.operand(0)->rank();
  WEFT_RETURN_IF_ERROR(SlidingAxes(rank, {1}, {}).status());
  if (node.operand(1)->rank() != rank) return InvalidArgument("its operands differ in rank");
  const int64_t groups = node.attr<int64_t>("groups");
  if (groups < 1 || groups > (1 << 24))
    return InvalidArgument("it cannot have ", groups, " groups");
  const ConvolutionTensor result = op.tensors[2];
  if (result != kY && std::ssize(node.attr<Shape>("size")) != rank - 2)
    return InvalidArgument("the size needs ", rank - 2, " numbers");

  ByTensor<Shape> shapes(op.tensors, {node.operand(0)->shape(), node.operand(1)->shape()});
  auto& [x, weight, y] = shapes.values;
  if (result == kX) x = Join({y[0]}, node.attr<Shape>("size"), {weight[1] * groups});
  if (result == kWeight) weight = Join({y.back(), x.back() / groups}, node.attr<Shape>("size"));
  if (x.back() != weight[1] * groups || weight[0] % groups != 0) {
    return InvalidArgument("a weight ", ShapeToString(weight), " in ", groups,
                           " groups does not fit an input of ", x.back(), " channels");
  }
  WEFT_ASSIGN_OR_RETURN(const auto axes, SlidingAxes(rank, WindowOf(weight), SlidingOf(node)));
  Shape windows;
  for (int i = 0; i < rank - 2; ++i) {
    const bool in_range = x[i + 1] >= 0 && x[i + 1] < (int64_t{1} << 48);
    windows.push_back(in_range ? axes[i].CountWindows(x[i + 1]) : 0);
    if (windows[i] == 0)
      return InvalidArgument("the window does not fit in ", ShapeToString(PositionsOf(x)));
  }
  const Shape expected = Join({x[0]}, windows, {weight[0]});
  if (result == kY) y = expected;
  if (y != expected) return InvalidArgument("operand 0 must be ", ShapeToString(expected));
  return Types{{ResultDType(node), shapes[result]}};
}

ConvolutionShape ShapeOfCall(const ReferenceCall& call) {
  return ConvolutionShape::Of(call.node, call.operand(0).shape(), call.operand(1).shape(),
                              call.result().shape());
}

// The position of x that a place in the window of a position of y reads, or -1 in the padding. All
// three are row-major indices.
int64_t PositionRead(const ConvolutionShape& shape, int64_t position, int64_t place) {
  int64_t read = 0;
  int64_t step = 1;
  for (int axis = kPositionAxes - 1; axis >= 0; --axis) {
    const int64_t at = position % shape.y[axis] * shape.stride[axis] - shape.padding[axis] +
                       place % shape.window[axis] * shape.dilation[axis];
    if (at < 0 || at >= shape.x[axis]) return -1;
    read += at * step;
    step *= shape.x[axis];
    position /= shape.y[axis];
    place /= shape.window[axis];
  }
  return read;
}

void ConvolutionReference(ReferenceCall& call) {
  const ConvolutionShape shape = ShapeOfCall(call);
  const int64_t positions = NumElements(shape.y);
  const int64_t places = NumElements(shape.window);
  const int64_t outputs = shape.groups * shape.outputs;
  const auto [first, second, result] = shape.tensors;
  for (int64_t row = 0; row < shape.batch * positions; ++row) {
    for (int64_t place = 0; place < places; ++place) {
      const int64_t read = PositionRead(shape, row % positions, place);
      if (read < 0) continue;
      const int64_t x_row = row / positions * NumElements(shape.x) + read;
      for (int64_t out = 0; out < outputs; ++out) {
        for (int64_t in = 0; in < shape.inputs; ++in) {
          ByTensor<int64_t> at({kX, kWeight, kY},
                               {(x_row * shape.groups + out / shape.outputs) * shape.inputs + in,
                                (out * shape.inputs + in) * places + place, row * outputs + out});
          call.result()[at[result]] += call.operand(0)[at[first]] * call.operand(1)[at[second]];
        }
      }
    }
  }
}

Attributes ConvolutionAttributes(const Sliding& sliding, int64_t groups) {
  return {{"stride", sliding.stride},
          {"padding", sliding.padding},
          {"dilation", sliding.dilation},
          {"groups", groups}};
}

// An operand's gradient is the op that computes that tensor, from the other operand and the
// result's gradient.
void ConvolutionGradient(const ConvolutionOp& op, GradientCall& call) {
  ByTensor<Tensor> tensors(op.tensors, {call.operand(0), call.operand(1),
                                        Cast(call.incoming(), call.operand(0).dtype())});
  for (const int operand : {0, 1}) {
    call.Give(operand, [&] {
      const ConvolutionTensor wanted = op.tensors[operand];
      const ConvolutionOp& other = kConvolutionOps[static_cast<int>(wanted)];
      const Shape& shape = tensors[wanted].shape();
      Attributes attributes =
          ConvolutionAttributes(SlidingOf(call.node()), call.node().attr<int64_t>("groups"));
      if (wanted != kY)
        attributes.emplace_back("size", wanted == kX ? PositionsOf(shape) : WindowOf(shape));
      return call.builder().Op(other.name, {tensors[other.tensors[0]], tensors[other.tensors[1]]},
                               attributes);
    });
  }
}

double ConvolutionFlops(const Node& node, Shapes in, Shapes out) {
  const auto shape = ConvolutionShape::Of(node, in[0], in[1], out[0]);
  return 2 * UncheckedCount({shape.batch, shape.groups, shape.inputs, shape.outputs}) *
         UncheckedCount(shape.y) * UncheckedCount(shape.window);
}

OpRegistration RegisterConvolution(const ConvolutionOp& op) {
  std::vector<AttributeSpec> attributes = {{"stride", Shape{1}},   {"padding", Shape{0}},
                                           {"dilation", Shape{1}}, {"groups", 1},
                                           WideResult(),           {"tf32", false}};
  if (op.tensors[2] != kY) attributes.push_back(Required<Shape>("size"));
  return OpRegistration({.name = std::string(op.name),
                         .min_operands = 2,
                         .attributes = attributes,
                         .infer = std::bind_front(InferConvolution, op),
                         .reference = ConvolutionReference,
                         .gradient = std::bind_front(ConvolutionGradient, op),
                         .flops = ConvolutionFlops,
                         .narrowing = Narrowing::kAlways});
}

const std::array kConvolutions = {RegisterConvolution(kConvolutionOps[0]),
                                  RegisterConvolution(kConvolutionOps[1]),
                                  RegisterConvolution(kConvolutionOps[2])};

// Records an error and gives nothing if the three do not fit together.
std::vector<SlidingAxis> AxesOrFail(Tensor x, Tensor weight, const Sliding& sliding) {
  absl::StatusOr<std::vector<SlidingAxis>> axes =
      weight.rank() == x.rank() && x.rank() > 2
          ? SlidingAxes(x.rank(), WindowOf(weight.shape()), sliding)
          : InvalidArgument("a weight ", ShapeToString(weight.shape()), " does not fit an input ",
                            ShapeToString(x.shape()));
  if (axes.ok()) return *std::move(axes);
  x.builder().Fail(WithContext(axes.status(), "convolution"));
  return {};
}

bool WindowsTile(Tensor x, absl::Span<const SlidingAxis> axes) {
  for (int i = 0; i < std::ssize(axes); ++i) {
    const SlidingAxis& axis = axes[i];
    if (axis.stride != axis.window || axis.reach() != axis.window || axis.padding != 0 ||
        x.dim(i + 1) % axis.window != 0)
      return false;
  }
  return true;
}

// Cuts x into patches[batch, positions..., channels, window...], which the weight then multiplies.
Tensor MultiplyPatches(Tensor x, Tensor weight) {
  const Shape window = WindowOf(weight.shape());
  if (NumElements(window) == 1)
    return Product(x, Reshape(weight, {weight.dim(0), weight.dim(1)}), {.transpose_b = true});
  Shape cut = {x.dim(0)};
  Shape positions = {0};
  Shape places;
  for (int i = 0; i < std::ssize(window); ++i) {
    positions.push_back(2 * i + 1);
    places.push_back(2 * i + 2);
    cut.insert(cut.end(), {x.dim(i + 1) / window[i], window[i]});
  }
  const Tensor patches =
      Transpose(Reshape(x, Join(cut, {x.dim(-1)})), Join(positions, {std::ssize(cut)}, places));
  return Product(patches, weight, {.contract = weight.rank() - 1, .transpose_b = true});
}

Tensor AppendZeros(Tensor x, int axis, int64_t count) {
  if (count == 0 || axis >= x.rank()) return x;
  TensorType zeros = x.type();
  zeros.shape[axis] = count;
  return Concat({x, Constant(x.builder(), zeros, {0})}, axis);
}

}  // namespace

ConvolutionShape ConvolutionShape::Of(const Node& node, ShapeView first, ShapeView second,
                                      ShapeView result) {
  const auto tensors =
      std::ranges::find(kConvolutionOps, node.op().name, &ConvolutionOp::name)->tensors;
  const auto [x, weight, y] = ByTensor<ShapeView>(tensors, {first, second, result}).values;
  // A shard of a grouped convolution holds whole groups.
  const bool grouped = node.attr<int64_t>("groups") > 1 && x.back() > 0;
  const int64_t groups = grouped ? x.back() / weight[1] : 1;
  constexpr Extents kOnes = {1, 1, 1};
  ConvolutionShape shape = {tensors, x[0],  groups, weight[1], weight[0] / groups, kOnes, kOnes,
                            kOnes,   kOnes, {},     kOnes};
  const std::vector<SlidingAxis> axes =
      *SlidingAxes(static_cast<int>(x.size()), WindowOf(weight), SlidingOf(node));
  for (size_t i = 0; i < axes.size(); ++i) {
    const size_t axis = kPositionAxes - axes.size() + i;
    shape.x[axis] = x[i + 1];
    shape.y[axis] = y[i + 1];
    shape.window[axis] = axes[i].window;
    shape.stride[axis] = axes[i].stride;
    shape.padding[axis] = axes[i].padding;
    shape.dilation[axis] = axes[i].dilation;
  }
  return shape;
}

}  // namespace weft::autograd

namespace weft {

Tensor Convolution(Tensor x, Tensor weight, const Sliding& sliding, int64_t groups) {
  const std::vector<autograd::SlidingAxis> axes = autograd::AxesOrFail(x, weight, sliding);
  if (!axes.empty() && groups == 1 && x.dim(-1) == weight.dim(1) && autograd::WindowsTile(x, axes))
    return autograd::MultiplyPatches(x, weight);
  return x.builder().Op("convolution", {x, weight},
                        autograd::ConvolutionAttributes(sliding, groups));
}

Tensor SameConvolution(Tensor x, Tensor weight, const Shape& dilation, int64_t groups) {
  Sliding sliding = {.padding = {}, .dilation = dilation};
  // An odd amount of padding has its extra position at the far end.
  for (const autograd::SlidingAxis& axis :
       autograd::AxesOrFail(x, weight, {.dilation = dilation})) {
    sliding.padding.push_back((axis.reach() - 1) / 2);
    x = autograd::AppendZeros(x, static_cast<int>(sliding.padding.size()), (axis.reach() - 1) % 2);
  }
  return Convolution(x, weight, sliding, groups);
}

Tensor TransposedConvolution(Tensor x, Tensor weight, const Sliding& sliding, int64_t groups,
                             const Shape& output_padding) {
  const auto axes = autograd::AxesOrFail(x, weight, sliding);
  const auto extra = autograd::AxesOrFail(x, weight, {.padding = output_padding});
  Shape size;
  for (int i = 0; i < std::ssize(axes) && i < std::ssize(extra); ++i) {
    size.push_back((x.dim(i + 1) - 1) * axes[i].stride + axes[i].reach() - 2 * axes[i].padding +
                   extra[i].padding);
    // Each whole stride of output padding makes room for one more window, which adds nothing.
    x = autograd::AppendZeros(x, i + 1, extra[i].padding / axes[i].stride);
  }
  Attributes attributes = autograd::ConvolutionAttributes(sliding, groups);
  attributes.emplace_back("size", size);
  return x.builder().Op("convolution_input_grad", {x, weight}, attributes);
}

}  // namespace weft
