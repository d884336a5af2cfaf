#include <algorithm>
#include <iostream>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "autograd/passes/cleanup.h"
#include "autograd/passes/precision.h"
#include "autograd/passes/recompute.h"
#include "autograd/text/text.h"
#include "pipeline/microbatches.h"
#include "sharding/params/ordering.h"
#include "sharding/stages.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/printable.h"
#include "trainer/compiler/compile.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"
#include "trainer/models/job.h"

namespace weft::trainer {
namespace {

constexpr int64_t kMaxCount = 1 << 16;

absl::StatusOr<CompileOptions> TakeOptions(Arguments& arguments) {
  int64_t microbatches = 1;
  int64_t pp = 1;
  int64_t zero = 0;
  for (const auto& [name, count] :
       {std::pair("microbatches", &microbatches), {"pp", &pp}, {"zero", &zero}}) {
    WEFT_RETURN_IF_ERROR(arguments.TakeNumber(name, *count));
    if (*count > kMaxCount) return InvalidArgument("--", name, ": the most is ", kMaxCount);
  }
  CompileOptions options = {
      .settings = {.microbatches = static_cast<int>(microbatches), .zero = static_cast<int>(zero)}};
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("budget", options.transfers.budgets[0]));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> schedule, arguments.TakeText("schedule"));
  if (schedule) {
    WEFT_ASSIGN_OR_RETURN(
        options.settings.schedule,
        ScheduleNamed(IsScheduleFile(*schedule) ? ResolvePath(*schedule) : *schedule));
  }
  WEFT_ASSIGN_OR_RETURN(options.placement,
                        PlacementOf(options.settings.schedule, static_cast<int>(pp)));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> offload, arguments.TakeText("offload"));
  WEFT_ASSIGN_OR_RETURN(options.settings.offload,
                        OffloadOf(absl::StrSplit(offload.value_or(""), ',', absl::SkipEmpty())));
  return options;
}

absl::StatusOr<std::vector<Pass>> ChoosePasses(std::string_view names,
                                               const CompileOptions& options) {
  const std::vector<Pass> lowering = LoweringPasses(options);
  const std::vector<Pass> staging = StagePasses(options);
  std::vector<Pass> known = MarkPasses(options);
  const std::vector<Pass> others = {
      {"differentiate",
       [](Graph& graph) -> absl::StatusOr<bool> {
         WEFT_RETURN_IF_ERROR(AddTrainingStep(graph, {.clip_norm = 1}));
         return true;
       }},
      DisableDropoutPass(),
      autograd::MixedPrecisionPass({DType::kBF16}),
      StageCompletionPass(),
      UnrollMicrobatchesPass(),
      MemoryOrderPass(),
      autograd::RecomputePass([](int /*stage*/) { return autograd::kRecomputeAll; })};
  for (const std::vector<Pass>* passes : {&staging, &lowering, &others}) {
    for (const Pass& pass : *passes) {
      if (std::ranges::count(known, pass.name, &Pass::name) == 0) known.push_back(pass);
    }
  }
  std::vector<Pass> chosen;
  for (const std::string_view name :
       absl::StrSplit(names, absl::ByAnyChar(", "), absl::SkipEmpty())) {
    if (name == "all") {
      chosen.insert(chosen.end(), lowering.begin(), lowering.end());
    } else if (const auto found = std::ranges::find(known, name, &Pass::name);
               found != known.end()) {
      chosen.push_back(*found);
    } else {
      const auto format = [](std::string* out, const Pass& pass) { *out += pass.name; };
      return InvalidArgument(
          "--passes: there is no pass named ", name, "; there are ",
          absl::StrJoin(known, ", ", format), " and all",
          options.pipelined() ? "" : "; a pipeline's passes need --pp=2 or more");
    }
  }
  return chosen;
}

absl::StatusOr<std::string> NotesOn(const ShardingNotes& notes, std::string_view name) {
  absl::ConsumePrefix(&name, "%");
  std::string text;
  for (const auto& [value, lines] : notes) {
    std::string_view suffix = value;
    int64_t reshard = 0;
    if (!absl::ConsumePrefix(&suffix, name)) continue;
    if (!suffix.empty() &&
        !(absl::ConsumePrefix(&suffix, ".") && absl::SimpleAtoi(suffix, &reshard)))
      continue;
    for (const std::string& line : lines) absl::StrAppend(&text, "%", value, ": ", line, "\n");
  }
  if (text.empty()) return InvalidArgument("--explain: pass complete saw no value named ", name);
  return text;
}

}  // namespace

absl::Status OptCommand(Arguments& arguments) {
  const bool explain_all = arguments.TakeSwitch("explain");
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> explained, arguments.TakeText("explain"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> names, arguments.TakeText("passes"));
  WEFT_ASSIGN_OR_RETURN(CompileOptions options, TakeOptions(arguments));
  WEFT_ASSIGN_OR_RETURN(const std::string path, arguments.TakeFile("a text graph"));
  WEFT_RETURN_IF_ERROR(arguments.Finish());

  ShardingNotes notes;
  if (explain_all || explained) options.notes = &notes;
  WEFT_ASSIGN_OR_RETURN(const std::vector<Pass> passes, ChoosePasses(names.value_or(""), options));
  WEFT_ASSIGN_OR_RETURN(const std::string text,
                        ReadText(ResolvePath(path), /*max_bytes=*/int64_t{1} << 30));
  const absl::StatusOr<std::unique_ptr<Graph>> graph = ParseGraph(text);
  WEFT_RETURN_IF_ERROR(WithContext(graph.status(), path));
  PassOptions checked = {.verify = true};
  if ((*graph)->partitioned())
    checked.already_run = {"complete", "partition", "split-backward",
                           "schedule", "bucket",    "overlap"};
  WEFT_RETURN_IF_ERROR(WithContext(RunPasses(passes, **graph, checked).status(), path));
  for (const auto& [pass, message] : (*graph)->remarks())
    std::cerr << pass << ": " << message << '\n';

  std::string result;
  if (explained) {
    WEFT_ASSIGN_OR_RETURN(result, NotesOn(notes, *explained));
  } else {
    result = ToText(**graph, [&](const Value& value) {
      const auto found = notes.find(value.name());
      return found == notes.end() ? std::vector<std::string>() : found->second;
    });
  }
  std::cout << Printable(result);
  return absl::OkStatus();
}

}  // namespace weft::trainer
