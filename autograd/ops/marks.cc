// Ops that return their operand unchanged, and only annotate it.
#include <array>
#include <optional>
#include <utility>

#include "autograd/ops/support.h"

namespace weft::autograd {
namespace {

Tensor Marked(std::string_view op, Tensor x, const Layout& layout) {
  if (x.value() == nullptr) return x;
  if (const absl::Status status = layout.Validate(x.rank()); !status.ok()) {
    return x.builder().Fail(WithContext(status, absl::StrCat("the mark on ", x.type().ToString())));
  }
  const Tensor marked = op.empty() ? x : x.builder().Op(op, {x});
  if (marked.value() != nullptr) marked.value()->set_layout(layout);
  return marked;
}

OpRegistration MarkOp(std::string name, decltype(OpDef::gradient) gradient) {
  return OpRegistration({.name = std::move(name),
                         .min_operands = 1,
                         .infer = SameAsFirst,
                         .reference = CopyFirst,
                         .gradient = std::move(gradient),
                         .elementwise = true,
                         .view = true});
}

// The gradient carries the same mark, less any partial sum.
Tensor MarkedGradient(GradientCall& call) {
  const std::optional<Layout>& mark = call.node().result()->layout();
  return mark ? Marked("identity", call.incoming(), mark->Reduced()) : call.incoming();
}

const std::array kMarkOps = {
    MarkOp("identity", ToFirstOperand(MarkedGradient)),
    MarkOp("reshard", ToFirstOperand([](GradientCall& call) { return call.incoming(); })),
    MarkOp("stop_gradient", [](GradientCall&) {}),
};

}  // namespace
}  // namespace weft::autograd

namespace weft {

Tensor StopGradient(Tensor x) { return x.builder().Op("stop_gradient", {x}); }

Tensor Mark(Tensor x, const Layout& layout) {
  const bool unmarked_input =
      x.value() != nullptr && x.value()->producer() == nullptr && !x.value()->layout();
  return autograd::Marked(unmarked_input ? "" : "identity", x, layout);
}

Tensor Reshard(Tensor x, const Layout& layout) { return autograd::Marked("reshard", x, layout); }

Tensor MarkOperand(Tensor x, const Layout& layout) {
  return autograd::Marked(x.value() != nullptr && x.value()->persistent() ? "identity" : "reshard",
                          x, layout);
}

}  // namespace weft
