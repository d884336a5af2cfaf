// Trains an MLP on four ranks, saves it, and goes on from there under another layout.
#include <cmath>
#include <vector>

#include "absl/log/check.h"
#include "absl/log/log.h"
#include "autograd/ops/ops.h"
#include "autograd/text/text.h"
#include "trainer/engine/engine.h"

using weft::Engine, weft::F32, weft::Mesh, weft::Tensor;

// The op's shapes, gradient, sharding and kernels all follow from its decomposition.
std::vector<Tensor> SoftSign(weft::Builder&, const weft::Node&, absl::Span<const Tensor> x) {
  return {x[0] / (Abs(x[0]) + 1)};
}
const weft::OpRegistration kOp({.name = "soft_sign", .min_operands = 1, .decompose = SoftSign});

int main(int argc, char** argv) {
  QCHECK_EQ(argc, 2) << "usage: classifier CHECKPOINT";
  constexpr int kPoints = 64;
  weft::Graph graph(Mesh({{"dp", 2}, {"tp", 2}}));
  weft::Builder b(&graph);
  // One mark splits the hidden units over tp. The batch is split over dp by default.
  const weft::Layout by_column = weft::ParseLayout("_, tp", graph.mesh()).value();
  const Tensor up = Mark(b.Parameter("up", F32({2, 32})), by_column);
  const Tensor hidden = MatMul(b.Input("x", F32({kPoints, 2})), up) + b.Parameter("b", F32({32}));
  const Tensor logits = MatMul(b.Op("soft_sign", {hidden}), b.Parameter("down", F32({32, 2})));
  b.Output("loss", CrossEntropy(logits, b.Input("labels", weft::I32({kPoints}))));

  // The classes are opposite quadrants, which no line separates.
  std::vector<float> x;
  std::vector<int32_t> labels;
  for (int i = 1; i <= kPoints; ++i) {
    x.insert(x.end(), {2 * std::sin(1.7F * i), 2 * std::cos(2.9F * i)});
    labels.push_back(x.end()[-2] * x.back() > 0 ? 1 : 0);
  }
  const auto train = [&](Engine& engine, int steps) {
    double loss = 0;
    while (steps-- > 0) loss = engine.Step({{"x", x}, {"labels", labels}}, 0.02).value().loss;
    LOG(INFO) << "step " << engine.steps() << " on " << engine.ranks() << " ranks: loss " << loss;
    return loss;
  };

  const auto first = Engine::Create(b).value();
  CHECK_GT(train(*first, 1), 0.5);
  CHECK_LT(train(*first, 299), 0.05);
  CHECK_OK(first->Save(argv[1]));

  const auto second = Engine::Create(b, {.mesh = Mesh({{"tp", 4}})}).value();
  CHECK_OK(second->Restore(argv[1]));
  CHECK_LT(std::abs(train(*second, 5) - train(*first, 5)), 1e-5);
}
