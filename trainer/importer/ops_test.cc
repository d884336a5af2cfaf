// Holds every ATen op to PyTorch, on the cases of testdata/ops.txt. record_ops.py says how the
// program and its expected numbers are made.
#include "autograd/ops/ops.h"

#include <cmath>
#include <set>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/gradient/gradient.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/decompose.h"
#include "autograd/reference/interpreter.h"
#include "autograd/testing/meaning.h"
#include "autograd/testing/status_matchers.h"
#include "gtest/gtest.h"
#include "sharding/completion.h"
#include "sharding/partition.h"
#include "sharding/rules/rule.h"
#include "trainer/importer/archive/program_archive.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/importer.h"
#include "trainer/importer/lowering.h"
#include "trainer/io/json.h"

namespace weft::trainer {
namespace {

constexpr char kOpsProgram[] = "trainer/importer/testdata/ops.pt2";

Json ExpectedOfOps() {
  Json expected;
  EXPECT_OK(ZipArchive::Open(kOpsProgram)
                ->Read("model/extra/expected.json", ZipArchive::Checksum::kCheck,
                       [&](std::string_view text) {
                         expected = ParseJson(text).value();
                         return absl::OkStatus();
                       }));
  return expected;
}

// As `scored` in record_programs.py.
Tensor Scored(Tensor x) {
  std::vector<double> weights(NumElements(x.shape()));
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = std::sin(i + 1);
  return Sum(x * Constant(x.builder(), x.type(), weights));
}

TEST(AtenOps, GivePyTorchsValuesAndGradients) {
  const Json expected = ExpectedOfOps();
  const Json::Array& cases = ListField(expected, "cases");
  ASSERT_OK_AND_ASSIGN(const TorchProgram program, TorchProgram::Open(kOpsProgram));
  const std::unique_ptr<Graph> graph = program.graph().Clone();
  Builder builder(graph.get());

  Literals inputs;
  std::vector<Tensor> operands;
  std::vector<Tensor> factors;
  for (Value* input : graph->inputs()) {
    Literal& literal = inputs[input->name()] = Literal(Window::Whole(input->shape()));
    const Json::Array& given = ListField(FieldOf(expected, "arguments"), input->name());
    for (size_t i = 0; i < given.size(); ++i) literal.data.at(i) = std::stod(*given[i].string());
    if (!IsFloat(input->dtype()) || input->name() == "odd") continue;
    (given.empty() ? factors : operands).push_back(builder.Wrap(input));
  }
  ASSERT_EQ(factors.size(), cases.size());

  const std::vector<Tensor> results = Gradients(builder.Wrap(graph->FindOutput("loss")), factors);
  for (size_t i = 0; i < cases.size(); ++i) {
    const Tensor score = Scored(results[i]);
    Tensor slope = ZerosLike(score);
    for (const Tensor gradient : Gradients(score, operands)) {
      if (gradient) slope = slope + Scored(gradient);
    }
    builder.Output(absl::StrCat("score", i), score);
    builder.Output(absl::StrCat("slope", i), slope);
  }
  ASSERT_OK(builder.status());
  ASSERT_OK_AND_ASSIGN(const Evaluation evaluation, Interpret(*graph, inputs));
  for (size_t i = 0; i < cases.size(); ++i) {
    for (const char* what : {"score", "slope"}) {
      const double number = FieldOf(cases[i], what).number().value_or(NAN);
      EXPECT_NEAR(evaluation.outputs.at(absl::StrCat(what, i))[0], number,
                  1e-10 * (1 + std::abs(number)))
          << "the " << what << " of " << *FieldOf(cases[i], "case").string();
    }
  }
}

TEST(AtenOps, EachHasACase) {
  ASSERT_OK_AND_ASSIGN(const ProgramArchive archive, ProgramArchive::Open(kOpsProgram));
  std::set<const AtenOp*> covered;
  // The first is registered only to be refused, and the second is _grouped_mm under another name.
  // Today's torch.export rewrites the others.
  for (const char* name : {"aten.view.dtype", "transformers.grouped_mm_fallback", "aten.lift_fresh",
                           "aten.sym_constrain_range", "aten.sym_constrain_range_for_size"}) {
    covered.insert(FindAtenOp(name));
  }
  for (const ExportedNode& node : archive.graph().nodes) covered.insert(AtenOpOf(node));
  for (const AtenOp* op : AllAtenOps())
    EXPECT_TRUE(covered.contains(op)) << "add " << op->name << " to ops.txt, and run record_ops.py";
}

TEST(AtenOps, LeaveTheBatchSplit) {
  ASSERT_OK_AND_ASSIGN(const TorchProgram program,
                       TorchProgram::Open("trainer/importer/testdata/row_by_row.pt2"));
  // Four ranks do not divide the batch of six.
  for (const int64_t ranks : {2, 4}) {
    const std::unique_ptr<Graph> step = program.graph().Clone();
    step->set_mesh(autograd::MustParse(absl::StrCat("mesh [dp=", ranks, "]"))->mesh());
    ASSERT_OK(AddTrainingStep(*step, {.optimizer = Sgd{}}));
    ASSERT_OK(autograd::RunKeepingMeaning(
        {DecomposePass([](const Node& node) { return HasShardingRule(node.op()); }), DeadCodePass(),
         DataParallelPass(), CompletionPass(), PartitionPass()},
        *step));
    for (const Node& node : step->nodes()) {
      if (!node.op().collective) continue;
      // All that is left is to sum the loss, and gradients of the table.
      EXPECT_TRUE(node.Is("all_reduce") && NumElements(node.result()->shape()) <= 12)
          << node.Describe() << " on " << ranks << " ranks";
    }
  }
}

}  // namespace
}  // namespace weft::trainer
