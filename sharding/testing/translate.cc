#include "sharding/testing/translate.h"

#include <algorithm>
#include <map>
#include <vector>

#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"

namespace weft::sharding {
namespace {

using Tensors = std::vector<Tensor>;

// What Weft, or the usual form of a case, calls an op.
std::string UsualName(std::string_view op) {
  static const std::map<std::string_view, std::string_view> kOtherNames = {
      {"subtract", "sub"},
      {"multiply", "mul"},
      {"divide", "div"},
      {"matmul_v2", "matmul"},
      {"mm", "matmul"},
      {"bmm", "matmul"},
      {"reshape2", "reshape"},
      {"transpose2", "transpose"},
      {"unsqueeze2", "unsqueeze"},
      {"squeeze2", "squeeze"},
      {"flatten_contiguous_range", "flatten"},
      {"split_with_num", "split"},
      {"cat", "concat"},
      {"lookup_table_v2", "embedding"},
      {"squared_l2_norm", "sum_squares"},
      {"assign", "identity"},
      {"softmax_with_cross_entropy", "cross_entropy_with_softmax"},
      {"nll_loss_forward", "nll_loss"},
      {"native_layer_norm", "layer_norm"},
      {"native_layer_norm_backward", "layer_norm_backward"},
      {"foreach_pow", "foreach_scalar_pow"},
      {"less_than", "less"},
      {"logsumexp", "reduce_logsumexp"},
      {"adamw", "fused_adam"}};
  absl::ConsumePrefix(&op, "_");
  absl::ConsumePrefix(&op, "elementwise_");
  const auto found = kOtherNames.find(op);
  return std::string(found == kOtherNames.end() ? op : found->second);
}

// The tool's own limit, which must not pass for a rule's refusal.
absl::Status CannotTranslate(std::string_view why) { return absl::UnimplementedError(why); }

class Translator {
 public:
  Translator(const RuleCase& rule_case, Builder& builder) : case_(rule_case), builder_(builder) {}

  Tensors Run() {
    static const std::map<std::string_view, Tensors (Translator::*)()> kSpecial = {
        {"matmul", &Translator::MatrixProduct},
        {"unbind", &Translator::Unbind},
        {"slice_scatter", &Translator::Scatter},
        {"nll_loss", &Translator::NegativeLogLikelihood},
        {"nll_loss_backward", &Translator::NegativeLogLikelihood},
        {"layer_norm_backward", &Translator::NormaliseBackward},
        {"fused_adam", &Translator::Adam},
        {"layer_norm", &Translator::Normalise},
        {"embedding", &Translator::LookUp},
        {"reshape", &Translator::ReshapeTo},
        {"flatten", &Translator::Flatten},
        {"squeeze", &Translator::Squeeze},
        {"unsqueeze", &Translator::AddAxes},
        {"split", &Translator::SplitUp},
        {"concat", &Translator::JoinUp},
        {"slice", &Translator::SliceAxes},
        {"cross_entropy_with_softmax", &Translator::SoftmaxLoss}};
    const std::string op = UsualName(case_.op);
    if (const auto found = kSpecial.find(op); found != kSpecial.end())
      return (this->*found->second)();
    if (op == "where") {
      const Tensor condition = Next(DType::kBool);
      const Tensors choices = Rest();
      return {builder_.Op("where", {condition, choices.front(), choices.back()})};
    }
    if (op == "stack") return {Stack(Rest(), Axis(0))};
    if (op == "transpose") return {Transpose(Next(), case_.List({"perm", "axis"}))};
    if (op == "softmax") return {Softmax(Next(), Axis(-1))};
    if (op == "log_softmax") return {LogSoftmax(Next(), Axis(-1))};
    if (op == "select") return {Select(Next(), Axis(0), case_.Number({"index"}, 0))};
    if (op == "relu") return {Relu(Next())};
    if (op == "silu") return {Silu(Next())};
    if (op == "rms_norm") return builder_.MultiOp(op, Rest(), {{"eps", 1e-3}}, 2);
    if (op.starts_with("foreach_")) return OnLists(op);
    if (op == "cast" || op == "scale" || op == "dropout" || op == "square" ||
        (op == "pow" && case_.inputs.size() == 1))
      return {Next() * 2};
    if (op.starts_with("reduce_") || op == "sum" || op == "mean" || op == "max" || op == "min")
      return {Reduce()};
    const OpDef* own = FindOp(op);
    if (own == nullptr || !(own->elementwise || op == "sum_squares")) return {UnknownOp()};
    return builder_.MultiOp(op, Rest(), {}, 1);
  }

 private:
  const Shape& NextShape() const {
    return case_.inputs[std::min(used_, case_.inputs.size() - 1)].shape;
  }

  Tensor Next(DType dtype, const Shape& shape) {
    if (used_ == case_.inputs.size())
      return builder_.Fail(CannotTranslate("there are too few inputs"));
    return builder_.Input(absl::StrCat("input", used_++), {dtype, shape});
  }
  Tensor Next(DType dtype = DType::kF32) { return Next(dtype, NextShape()); }

  Tensor UnknownOp() { return builder_.Fail(CannotTranslate("Weft has no such op")); }

  Tensors Rest() {
    Tensors rest = {Next()};
    while (used_ < case_.inputs.size()) rest.push_back(Next());
    return rest;
  }

  int64_t Axis(int64_t fallback) const { return case_.Number({"axis", "dim"}, fallback); }
  bool Flag(std::initializer_list<std::string_view> names) const {
    return case_.Number(names, 0) != 0;
  }

  // An axis of `x` from 0, or 0 after an error.
  int Within(Tensor x, int64_t axis) {
    const absl::StatusOr<int> checked = CheckAxis(axis, x.rank());
    builder_.Fail(checked.status());
    return checked.value_or(0);
  }

  Tensors MatrixProduct() {
    const Tensor a = Next();
    Shape shape = NextShape();
    const bool transpose_a = Flag({"trans_x", "transpose_x"}) && a.rank() > 1;
    const bool transpose_b = Flag({"trans_y", "transpose_y"}) && shape.size() > 1;
    if (!shape.empty())
      shape[shape.size() - (transpose_b || shape.size() == 1 ? 1 : 2)] =
          a.dim(transpose_a ? -2 : -1);
    return {MatMul(a, Next(DType::kF32, shape), transpose_a, transpose_b)};
  }

  Tensor Reduce() {
    const Tensor x = Next();
    Shape axes = case_.List({"axis", "dim"});
    if (axes.empty() || Flag({"reduce_all"})) axes = AxisRange(0, x.rank());
    const bool keep_dims = Flag({"keep_dim", "keepdim"});
    if (case_.op.ends_with("mean")) return Mean(x, axes, keep_dims);
    const std::string name = case_.op.starts_with("reduce_") ? case_.op : "reduce_" + case_.op;
    if (FindOp(name) == nullptr) return UnknownOp();
    return builder_.Op(name, {x}, {{"axes", axes}, {"keep_dims", keep_dims}});
  }

  // Paddle's weight and bias are flat.
  Tensors Normalise() {
    const Tensor x = Next();
    const ShapeView inner =
        ShapeView(x.shape()).subspan(Within(x, case_.Number({"begin_norm_axis"}, -1)));
    const auto weight = [&] {
      if (used_ == case_.inputs.size()) return Constant(builder_, F32(inner), {1});
      return Reshape(
          Next(DType::kF32, NextShape().size() == 1 ? Shape{NumElements(inner)} : NextShape()),
          inner);
    };
    return builder_.MultiOp("layer_norm", {x, weight(), weight()}, {{"eps", 1e-3}}, 3);
  }

  // From (dy, x, mean, rstd, weight) to the gradients of x, the weight and the bias.
  Tensors NormaliseBackward() {
    const Tensors saved = {Next(), Next(), Next(), Next()};
    const Tensor weight = Next();
    return {builder_.Op("layer_norm_grad", {saved[0], saved[1], saved[2], saved[3], weight}),
            builder_.Op("layer_norm_weight_grad", saved),
            Sum(saved[0], AxisRange(0, saved[2].rank()))};
  }

  Tensors NegativeLogLikelihood() {
    if (case_.op.ends_with("backward")) {
      const Tensor d_total = Next();
      return {builder_.Op("nll_loss_grad", {Next(), Next(DType::kI32), d_total})};
    }
    return builder_.MultiOp("nll_loss", {Next(), Next(DType::kI32)}, {}, 2);
  }

  // The inputs are the lists, end to end.
  Tensors OnLists(const std::string& op) {
    if (FindOp(op) == nullptr) return {UnknownOp()};
    const Tensors all = Rest();
    return builder_.MultiOp(op, all, {{"length", std::ssize(all) / FindOp(op)->min_operands}}, 1);
  }

  Tensors Adam() {
    const Tensor one = Constant(builder_, F32({}), {1});
    Tensors operands = {one, one, Cast(one, DType::kI32)};
    for (const Tensor x : Rest()) operands.push_back(x);
    return builder_.MultiOp("adamw", operands,
                            {{"beta1", 0.9},
                             {"beta2", 0.9},
                             {"eps", 1.0},
                             {"amsgrad", Flag({"amsgrad"}) || case_.inputs.size() % 4 != 0}},
                            1);
  }

  Tensors Scatter() {
    const Tensor base = Next();
    return {SliceScatter(base, Next(), Axis(0), case_.Number({"start"}, 0),
                         case_.Number({"end"}, base.dim(Axis(0))), case_.Number({"step"}, 1))};
  }

  Tensors Unbind() {
    const Tensor x = Next();
    Tensors parts;
    parts.reserve(case_.expected_outputs.size());
    for (int64_t i = 0; i < x.dim(Axis(0)); ++i) parts.push_back(Select(x, Axis(0), i));
    return parts;
  }

  Tensors LookUp() {
    const Tensor ids = Next(DType::kI32);
    return {Embedding(Next(), ids)};
  }

  Tensors ReshapeTo() {
    const Tensor x = Next();
    Shape shape = case_.List({"shape"});
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == 0) shape[axis] = x.dim(axis);
    }
    return {Reshape(x, shape)};
  }

  Tensors Flatten() {
    const Tensor x = Next();
    const ShapeView shape = x.shape();
    const int first = Within(x, case_.Number({"start_axis"}, 0));
    const int last = Within(x, case_.Number({"stop_axis"}, -1));
    return {
        Reshape(x, Join(shape.first(first), {-1}, shape.subspan(std::min(last + 1, x.rank()))))};
  }

  Tensors Squeeze() {
    const Tensor x = Next();
    Shape axes = case_.List({"axis", "axes"});
    for (int64_t& axis : axes) axis = Within(x, axis);
    Shape shape;
    for (int axis = 0; axis < x.rank(); ++axis) {
      if (x.dim(axis) != 1 || (!axes.empty() && std::ranges::count(axes, axis) == 0))
        shape.push_back(x.dim(axis));
    }
    return {Reshape(x, shape)};
  }

  Tensors AddAxes() {
    Tensor x = Next();
    for (const int64_t axis : case_.List({"axis", "axes"})) x = Unsqueeze(x, axis);
    return {x};
  }

  Tensors SplitUp() {
    const Tensor x = Next();
    const int64_t extent = x.dim(Axis(0));
    Shape sizes = case_.List({"sections", "num_or_sections"});
    const int64_t asked =
        sizes.size() == 1 && sizes[0] < extent ? sizes[0] : case_.Number({"num"}, 1);
    const int64_t count = std::clamp<int64_t>(asked, 1, std::max<int64_t>(extent, 1));
    if (sizes.size() < 2) sizes.assign(count, extent / count);
    // One section takes what is left.
    auto* rest = std::min(std::ranges::find(sizes, -1), sizes.end() - 1);
    *rest = extent;
    for (const int64_t& size : sizes)
      *rest -= &size == rest ? 0 : std::clamp<int64_t>(size, 0, extent);
    return Split(x, Axis(0), sizes);
  }

  Tensors JoinUp() { return {Concat(Rest(), Axis(0))}; }

  Tensors SliceAxes() {
    Tensor x = Next();
    const Shape axes = case_.List({"axes"});
    const Shape begins = case_.List({"starts"});
    const Shape ends = case_.List({"ends"});
    if (begins.size() != axes.size() || ends.size() != axes.size()) {
      return {builder_.Fail(InvalidArgument("axes, starts and ends differ in length"))};
    }
    for (size_t i = 0; i < axes.size(); ++i) x = Slice(x, axes[i], begins[i], ends[i]);
    Shape dropped = case_.List({"decrease_axis"});
    for (int64_t& axis : dropped) axis = Within(x, axis);
    std::ranges::sort(dropped, std::greater());
    for (const int64_t axis : dropped) x = Select(x, axis, 0);
    return {x};
  }

  // Gives the probabilities, and the loss with a class axis of extent 1.
  Tensors SoftmaxLoss() {
    const Tensor logits = Next();
    const int axis = Within(logits, Axis(-1));
    if (logits.rank() == 0) return {logits};
    if (Flag({"soft_label"})) {
      const Tensor log_probabilities = LogSoftmax(logits, axis);
      return {Exp(log_probabilities),
              -Sum(Next(DType::kF32, logits.shape()) * log_probabilities, {axis}, true)};
    }
    Shape rows = logits.shape();
    rows.erase(rows.begin() + axis);
    const Tensor labels = Reshape(Next(DType::kI32), rows);
    const Tensor classes_last =
        Transpose(logits, Join(AxisRange(0, axis), AxisRange(axis + 1, logits.rank()), {axis}));
    const Tensors stats = builder_.MultiOp("softmax_stats", {classes_last, labels}, {}, 2);
    return {Exp(logits - Unsqueeze(stats[0], axis)), Unsqueeze(stats[0] - stats[1], axis)};
  }

  const RuleCase& case_;
  Builder& builder_;
  size_t used_ = 0;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Graph>> Translate(const RuleCase& rule_case) {
  if (rule_case.inputs.empty()) return InvalidArgument("there are no inputs");
  std::vector<MeshAxis> axes;
  for (const int64_t size : rule_case.mesh) axes.push_back({absl::StrCat("m", axes.size()), size});
  auto graph = std::make_unique<Graph>(Mesh(std::move(axes)));
  WEFT_RETURN_IF_ERROR(graph->mesh().Validate());
  Builder builder(graph.get());
  for (const Tensor output : Translator(rule_case, builder).Run()) {
    builder.Output(absl::StrCat("output", graph->outputs().size()), output);
  }
  WEFT_RETURN_IF_ERROR(builder.status());
  if (graph->inputs().size() != rule_case.inputs.size())
    return CannotTranslate("there are too many inputs");
  for (const size_t outputs : {rule_case.outputs.size(), rule_case.expected_outputs.size()}) {
    if (outputs != 0 && outputs != graph->outputs().size())
      return CannotTranslate(absl::StrCat("the op has ", graph->outputs().size(), " outputs"));
  }
  return graph;
}

}  // namespace weft::sharding
