#include "runtime/plan/planner.h"

#include <algorithm>
#include <array>
#include <map>
#include <memory>
#include <optional>
#include <random>
#include <set>
#include <string>
#include <variant>
#include <vector>

#include "absl/strings/str_format.h"
#include "autograd/analysis/liveness.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/status_matchers.h"
#include "autograd/text/text.h"

namespace weft::runtime {
namespace {

using ::testing::ElementsAre;

constexpr Stream kCommunicationStream = 1;

// Runs anything. Collectives and `sin` need workspace.
class FakeDevice : public Device {
 public:
  absl::StatusOr<int64_t> WorkspaceBytes(const Node& node, int /*rank*/) const override {
    return node.op().collective || node.Is("sin") ? 100 : 0;
  }
};

// One program in the text form, and its plan.
struct Planned {
  explicit Planned(std::string_view text, int rank = 0)
      : graph(ParseGraph(text).value()),
        plan(PlanPrograms({graph.get()}, rank, FakeDevice()).value()) {}

  const ProgramPlan& program() const { return plan.programs[0]; }

  int64_t operator[](std::string_view name) const {
    std::optional<int64_t> offset;
    graph->ForEachValue([&](const Value& value) {
      if (value.name() == name) offset = program().offsets[value.id()];
    });
    return offset.value();
  }

  std::vector<std::string> Listing(Stream stream) const {
    std::vector<std::string> lines;
    for (const Instruction& instruction : program().streams[stream]) {
      std::string& line = lines.emplace_back("copy");
      if (const auto* launch = std::get_if<LaunchKernel>(&instruction))
        line = launch->node->op().name;
      if (const auto* record = std::get_if<RecordEvent>(&instruction))
        line = absl::StrCat("record ", record->event);
      if (const auto* await = std::get_if<AwaitEvent>(&instruction))
        line = absl::StrCat("await ", await->event);
    }
    return lines;
  }

  std::unique_ptr<Graph> graph;
  Plan plan;
};

TEST(Planner, ReusesMemoryAsSoonAsItIsFree) {
  const Planned at(R"(
      %x = input : f32[8,8]
      %a = matmul %x, %x
      %b = matmul %a, %x
      %c = matmul %b, %x
      %d = matmul %c, %x
      output d = %d)");
  EXPECT_EQ(at["c"], at["a"]);
  EXPECT_EQ(at["d"], at["b"]);
  EXPECT_EQ(at.plan.memory.total(), 3 * 256);
}

TEST(Planner, ResultsTakeOverOnlyOperandsThatDie) {
  const Planned at(R"(
      %x = input : f32[4,4]
      %a = exp %x
      %view = reshape %a (shape=[16])
      %b = exp %a
      %c = exp %view
      %same = identity %c
      %d = mul %c, %same
      %e = reshape %b (shape=[16])
      %f = add %e, %d
      output e = %e)");
  EXPECT_NE(at["a"], at["x"]) << "inputs are the caller's";
  EXPECT_EQ(at["view"], at["a"]);
  EXPECT_NE(at["b"], at["a"]) << "a is read later, through its view";
  EXPECT_EQ(at["c"], at["a"]);
  EXPECT_NE(at["d"], at["c"]) << "c is two operands";
  EXPECT_EQ(at["f"], at["d"]) << "e is an output";
}

TEST(Planner, UpdatesLandInPlace) {
  const Planned at(R"(
      %w = parameter : f32[4,4]
      %unread = state : f32[4,4]
      %gradient = matmul %w, %w
      %other = matmul %gradient, %gradient
      %decayed = add %gradient, %w
      %next = add %other, %decayed
      update %w = %next
      %fresh = matmul %next, %next
      update %unread = %fresh)");
  EXPECT_EQ(at["decayed"], at["w"]);
  EXPECT_EQ(at["next"], at["w"]);
  EXPECT_EQ(at["fresh"], at["unread"]);
  EXPECT_THAT(at.Listing(kComputeStream), ElementsAre("matmul", "matmul", "add", "add", "matmul"));
}

TEST(Planner, AnUpdateIsCopiedIfTheOldValueIsReadLater) {
  const Planned at(R"(
      %w = parameter : f32[4]
      %next = exp %w
      %late = neg %w
      update %w = %next)");
  EXPECT_THAT(at.Listing(kComputeStream), ElementsAre("exp", "neg", "copy"));
}

TEST(Planner, ProgramsShareParametersAndScratch) {
  const auto plan = [](std::string_view second) -> absl::StatusOr<MemoryUse> {
    const auto a =
        ParseGraph("%m = state : f32[32]\n%w = parameter : f32[16]\n%y = exp %m").value();
    const auto b = ParseGraph(second).value();
    WEFT_ASSIGN_OR_RETURN(const Plan both, PlanPrograms({a.get(), b.get()}, 0, FakeDevice()));
    EXPECT_EQ(both.programs[0].offsets[a->FindInput("w")->id()],
              both.programs[1].offsets[b->FindInput("w")->id()]);
    return both.memory;
  };
  ASSERT_OK_AND_ASSIGN(const MemoryUse memory,
                       plan("%v = parameter : f32[1]\n%w = parameter : f32[16]\n%y = exp %w"));
  EXPECT_EQ(memory.ToString(),
            "384 bytes (parameters 128 bytes, state 128 bytes, activations, gradients and buffers "
            "128 bytes)");
  EXPECT_THAT(plan("%w = parameter : f32[8]"),
              FailsWith("w is parameter f32[16] in one program, but parameter f32[8] in another"));
  EXPECT_THAT(plan("%w = state : f32[16]"), FailsWith("but state f32[16]"));
}

TEST(Planner, AllRanksChooseStreamsAndChannelsAlike) {
  constexpr std::string_view kText = R"(
      mesh [dp=2]
      mesh @first [dp=1] ranks [0]
      partitioned
      %x = input : f32[4]<dp>
      %l = input : f32[4]<@first _>
      %a = all_gather %x : f32[4]<_>
      %only_first = exp %l : f32[4]<@first _>
      %b = wait %a : f32[4]<_>
      %c = all_gather %x : f32[4]<_>
      %d = wait %c : f32[4]<_>)";
  const Planned first(kText, 0);
  const Planned second(kText, 1);
  EXPECT_THAT(first.Listing(kComputeStream),
              ElementsAre("record 0", "exp", "await 1", "all_gather"));
  EXPECT_THAT(second.Listing(kComputeStream), ElementsAre("record 0", "await 1", "all_gather"));
  EXPECT_EQ(second["only_first"], kNotHeld);
  for (const Planned* at : {&first, &second}) {
    EXPECT_THAT(at->Listing(kCommunicationStream),
                ElementsAre("await 0", "all_gather", "record 1"));
    EXPECT_THAT(at->plan.channels,
                ElementsAre(testing::FieldsAre(kCommunicationStream, ElementsAre(0, 1)),
                            testing::FieldsAre(kComputeStream, ElementsAre(0, 1))));
  }
  EXPECT_EQ(HashPrograms(first.plan), HashPrograms(second.plan));
  EXPECT_NE(HashPrograms(first.plan),
            HashPrograms(Planned(absl::StrCat(kText, "\noutput d = %d")).plan));
}

TEST(Planner, OnlyRanksThatWillRunKeepTheirOffsets) {
  const auto graph = ParseGraph(R"(
      mesh [dp=2]
      partitioned
      %w = parameter : f32[64]<dp>
      %y = exp %w : f32[64]<dp>
      output y = %y)")
                         .value();
  ASSERT_OK_AND_ASSIGN(const std::vector<Plan> plans,
                       PlanProgramsOn({graph.get()}, {0, 1}, FakeDevice(), /*ranks_to_run=*/{1}));
  EXPECT_EQ(plans[0].programs[0].offsets.capacity(), 0);
  EXPECT_EQ(plans[1].programs[0].offsets.size(), graph->value_id_limit());
  EXPECT_EQ(plans[0].memory.total(), plans[1].memory.total());
  EXPECT_EQ(plans[0].programs[0].streams[kComputeStream].size(), 1);
}

TEST(Planner, OffsetsPassFourGibibytes) {
  const Planned at(R"(
      %x = input : f32[42,1024,768]
      %targets = input : i32[42,1024]
      %w = parameter : f32[50257,768]
      %logits = matmul %x, %w (transpose_b=true)
      %lse, %picked = softmax_stats %logits, %targets
      %d_logits = softmax_stats_grad %logits, %targets, %lse, %lse, %picked
      %copy = exp %d_logits
      output d_logits = %d_logits
      output copy = %copy)");
  constexpr int64_t kLogits = int64_t{42} * 1024 * 50257 * 4;
  constexpr int64_t kInputs = int64_t{42} * 1024 * (768 + 1) * 4;
  EXPECT_EQ(at["d_logits"], at["logits"]);
  EXPECT_EQ(at["logits"], at.plan.memory.parameters + kInputs);
  EXPECT_EQ(at["copy"], at["logits"] + kLogits);
  EXPECT_EQ(at.plan.memory.scratch, kInputs + (2 * kLogits));
}

TEST(Planner, RefusesWhatCannotRun) {
  const auto plan = [](std::string_view text, int rank = 0) {
    return PlanPrograms({ParseGraph(text).value().get()}, rank, FakeDevice()).status();
  };
  std::string huge;
  for (int i = 0; i < 200; ++i)
    absl::StrAppend(&huge, "%w", i, " = state : bool[", int64_t{1} << 56, "]\n");
  EXPECT_EQ(plan(huge).code(), absl::StatusCode::kResourceExhausted);
  const std::string header = "mesh [dp=2]\nmesh @m [dp=1] ranks [1]\npartitioned\n";
  EXPECT_THAT(plan(header, 2), FailsWith("has no rank 2"));
  EXPECT_THAT(plan(header + "%x = input : f32[4]<@m _>\n%y = exp %x"),
              FailsWith("rank 0 runs it but is off the mesh"));
  EXPECT_THAT(plan(header + "%x = input : f32[4]<dp>\n%y = identity %x"),
              FailsWith("it is a view"));
}

// Follows a plan on an arena whose lines hold only the identity of what was last written to them.
// A collective writes when it starts, and everything that it uses is checked again when it ends.
class Replay {
 public:
  explicit Replay(const Planned& planned)
      : program_(planned.program()),
        liveness_(*planned.graph),
        lines_(planned.plan.memory.total() / kArenaAlignment) {
    const Graph& graph = *planned.graph;
    for (const Value* input : graph.inputs()) std::ranges::fill(LinesOf(input), input);
    const auto collective = [&](int event) {
      return std::get<LaunchKernel>(program_.streams[kCommunicationStream].at((event / 2 * 3) + 1));
    };
    for (const Instruction& instruction : program_.streams[kComputeStream]) {
      if (const auto* launch = std::get_if<LaunchKernel>(&instruction)) {
        Start(*launch);
        Finish(*launch);
      } else if (const auto* copy = std::get_if<CopyBytes>(&instruction)) {
        std::ranges::copy(Lines(copy->from, copy->bytes), Lines(copy->to, copy->bytes).begin());
      } else if (const auto* record = std::get_if<RecordEvent>(&instruction)) {
        Start(collective(record->event));
      } else {
        Finish(collective(std::get<AwaitEvent>(instruction).event));
      }
    }
    std::set<const Value*> updated;
    for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
      const Value* target = graph.output_role(i).updates;
      updated.insert(target);
      if (target != nullptr) EXPECT_EQ(program_.output_offsets[i], program_.offsets[target->id()]);
      ExpectAt(Lines(program_.output_offsets[i], Bytes(graph.outputs()[i])),
               liveness_.Owner(graph.outputs()[i]));
    }
    for (const Value* input : graph.inputs()) {
      if (!updated.contains(input)) ExpectAt(LinesOf(input), input);
    }
  }

 private:
  static int64_t Bytes(const Value* value) {
    return value->WindowOn(0)->size() * SizeOf(value->dtype());
  }

  absl::Span<const void*> Lines(int64_t offset, int64_t bytes) {
    EXPECT_EQ(offset % kArenaAlignment, 0);
    EXPECT_LE(offset + bytes, std::ssize(lines_) * kArenaAlignment);
    return absl::MakeSpan(lines_).subspan(offset / kArenaAlignment,
                                          AlignInArena(bytes) / kArenaAlignment);
  }
  absl::Span<const void*> LinesOf(const Value* value) {
    return Lines(program_.offsets[value->id()], Bytes(value));
  }

  static void ExpectAt(absl::Span<const void*> lines, const void* writer) {
    EXPECT_EQ(std::ranges::count(lines, writer), std::ssize(lines));
  }

  void Start(const LaunchKernel& launch) {
    for (const Value* operand : launch.node->operands())
      ExpectAt(LinesOf(operand), liveness_.Owner(operand));
    for (const Value* result : launch.node->results()) std::ranges::fill(LinesOf(result), result);
    std::ranges::fill(Lines(launch.workspace, launch.workspace_bytes), launch.node);
  }

  void Finish(const LaunchKernel& launch) {
    const Node& node = *launch.node;
    std::set<int> overwritten;
    for (const Value* result : node.results()) {
      ExpectAt(LinesOf(result), result);
      if (!node.op().overwrites) continue;
      for (const int i : node.op().overwrites(node, result->index())) {
        if (program_.offsets[node.operand(i)->id()] != program_.offsets[result->id()]) continue;
        overwritten.insert(i);
        break;
      }
    }
    for (int i = 0; i < node.num_operands(); ++i) {
      if (!overwritten.contains(i))
        ExpectAt(LinesOf(node.operand(i)), liveness_.Owner(node.operand(i)));
    }
    ExpectAt(Lines(launch.workspace, launch.workspace_bytes), &node);
  }

  const ProgramPlan& program_;
  autograd::Liveness liveness_;
  std::vector<const void*> lines_;
};

// Vectors of three lengths, in which every value is partial so that any can be reduced.
std::string RandomGraph(uint32_t seed) {
  std::mt19937 random(seed);
  std::string text = "mesh [dp=2]\npartitioned\n";
  std::map<int, std::vector<std::string>> by_length;
  std::vector<std::pair<std::string, int>> pending;
  int count = 0;
  const auto define = [&](const std::string& expression, int length,
                          std::string_view layout = "_ | sum dp") {
    absl::StrAppendFormat(&text, "%%v%d = %s : f32[%d]<%s>\n", count, expression, length, layout);
    return absl::StrCat("%v", count++);
  };
  // Mostly a recent one, so that values die.
  const auto pick = [&](int length) {
    const std::vector<std::string>& values = by_length[length];
    return values[values.size() - 1 - (random() % (random() % 4 == 0 ? values.size() : 3))];
  };
  const auto finish = [&](size_t which) {
    const auto [name, length] = pending[which];
    pending.erase(pending.begin() + which);
    by_length[length].push_back(define("identity " + define("wait " + name, length, "_"), length));
  };
  constexpr std::array kLengths = {8, 40, 100};
  for (const int length : kLengths) {
    for (const char* kind : {"parameter", "state", "input"})
      by_length[length].push_back(define(kind, length));
  }
  for (uint32_t steps = random() % 60; steps > 0; --steps) {
    const int length = kLengths[random() % kLengths.size()];
    const std::string a = pick(length);
    const std::string b = pick(length);
    const std::array<std::string, 5> expressions = {"sin " + a, "identity " + a, "assemble " + a,
                                                    absl::StrCat("add ", a, ", ", b),
                                                    absl::StrCat("swiglu ", a, ", ", b)};
    if (const uint32_t choice = random() % 8; choice < expressions.size()) {
      by_length[length].push_back(define(expressions[choice], length));
    } else if (choice == 5 || pending.empty()) {
      pending.emplace_back(define("all_reduce " + a, length, "_"), length);
    } else {
      finish(random() % pending.size());
    }
  }
  while (!pending.empty()) finish(0);
  for (const int length : kLengths) {
    absl::StrAppend(&text, "output y", length, " = ", pick(length), "\n");
    for (const int target : {0, 1}) {
      if (random() % 4 != 0)
        absl::StrAppend(&text, "update ", by_length[length][target], " = ", pick(length), "\n");
    }
  }
  return text;
}

TEST(Planner, NothingThatIsStillNeededIsOverwritten) {
  for (uint32_t seed = 0; seed < 2000 && !HasFailure(); ++seed) {
    const std::string text = RandomGraph(seed);
    SCOPED_TRACE(text);
    const Planned planned(text);
    const Replay replay(planned);
  }
}

struct Transformer {
  int64_t layers, rows, length, width, hidden, vocabulary;
  bool tied;
};

std::unique_ptr<Graph> TrainingStep(const Transformer& model) {
  auto graph = std::make_unique<Graph>();
  Builder builder(graph.get());
  const auto weight = [&](ShapeView shape) {
    return builder.Parameter(absl::StrCat("w", graph->inputs().size()), F32(shape));
  };
  const auto norm = [&](Tensor x) { return RmsNorm(x, weight({model.width}), 1e-5); };
  const int64_t heads = model.width / 64;
  const Tensor table = weight({model.vocabulary, model.width});
  const Tensor tokens = builder.Input("tokens", I32({model.rows, model.length}));
  const Tensor positions = Iota(builder, model.length);
  Tensor x = Embedding(table, tokens);
  for (int layer = 0; layer < model.layers; ++layer) {
    Tensor h = norm(x);
    const Tensor q = Product(h, weight({model.width, heads / 2, 2, 64}), {});
    const Tensor k = Product(h, weight({model.width, heads / 2, 64}), {});
    const Tensor v = Product(h, weight({model.width, heads / 2, 64}), {});
    x = x + Product(Attention(q, k, v, positions, {}), weight({heads / 2, 2, 64, model.width}),
                    {.contract = 3});
    h = norm(x);
    const Tensor gate = MatMul(h, weight({model.width, model.hidden}));
    const Tensor up = MatMul(h, weight({model.width, model.hidden}));
    x = x + MatMul(SwiGlu(gate, up), weight({model.hidden, model.width}));
  }
  const Tensor head = model.tied ? table : weight({model.vocabulary, model.width});
  builder.Output("loss", CrossEntropy(MatMul(norm(x), head, false, true), tokens));
  EXPECT_OK(builder.status());
  EXPECT_OK(AddTrainingStep(*graph, {.clip_norm = 1}));
  return graph;
}

TEST(Planner, PacksATransformerStepTightly) {
  for (const Transformer& model :
       std::vector<Transformer>{{4, 2, 128, 128, 384, 256, false},
                                {8, 2, 256, 512, 1376, 8192, false},
                                {8, 8, 256, 512, 1376, 8192, false},
                                {12, 1, 256, 768, 3072, 50257, true},
                                {12, 4, 1024, 768, 3072, 50257, true},
                                {32, 1, 2048, 4096, 11008, 32000, false}}) {
    const auto graph = TrainingStep(model);
    ASSERT_OK_AND_ASSIGN(const Plan plan, PlanPrograms({graph.get()}, 0, FakeDevice()));
    const ProgramPlan& step = plan.programs[0];
    EXPECT_LE(step.scratch_bytes, step.live_scratch_bytes * 103 / 100);
    EXPECT_LE(step.live_scratch_bytes, autograd::Liveness(*graph).PeakResultBytes());
    EXPECT_EQ(plan.memory.state, 2 * plan.memory.parameters);
    EXPECT_TRUE(std::holds_alternative<LaunchKernel>(step.streams[kComputeStream].back()))
        << "an update is copied";
  }
}

}  // namespace
}  // namespace weft::runtime
