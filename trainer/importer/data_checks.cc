#include "trainer/importer/data_checks.h"

#include <algorithm>
#include <cstring>
#include <functional>
#include <memory>
#include <span>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "autograd/passes/cleanup.h"
#include "autograd/reference/interpreter.h"
#include "trainer/importer/patterns/patterns.h"

namespace weft::trainer {
namespace {

// Whether the node only picks or rearranges its operand's elements, as a slice or a transpose does.
bool OnlyMovesElements(const Node& node) {
  return node.num_operands() == 1 && node.num_results() == 1 && node.op().moves_elements;
}

bool KeepsAllElements(const Node& node) {
  return OnlyMovesElements(node) &&
         NumElements(node.result()->shape()) >= NumElements(node.operand(0)->shape());
}

struct CheapCopy {
  Value* value = nullptr;
  const Value* argument = nullptr;  // One that it depends on.
};

// Copies all of `program` that is exact and cheap to interpret. The result is by the values' ids.
std::vector<CheapCopy> CopyCheapNodes(const Graph& program, Graph& graph) {
  constexpr int64_t kMostConstantElements = int64_t{1} << 22;
  std::vector<CheapCopy> copies(program.value_id_limit());
  int64_t most_data_elements = 0;
  for (const Value* input : program.inputs()) {
    if (input->persistent() || IsReservedName(input->name())) continue;
    copies[input->id()] = {graph.AddInputLike(*input), input};
    most_data_elements = std::max(most_data_elements, 4 * NumElements(input->shape()));
  }
  for (const Node& node : program.nodes()) {
    std::vector<Value*> operands;
    const Value* argument = nullptr;
    for (const Value* operand : node.operands()) {
      operands.push_back(copies[operand->id()].value);
      if (argument == nullptr) argument = copies[operand->id()].argument;
    }
    const auto is_cheap = [&](const Value* result) {
      if (argument == nullptr) return NumElements(result->shape()) <= kMostConstantElements;
      return NumElements(result->shape()) <= most_data_elements &&
             (!IsFloat(result->dtype()) || OnlyMovesElements(node));
    };
    if (std::ranges::count(operands, nullptr) > 0 || !std::ranges::all_of(node.results(), is_cheap))
      continue;
    for (Value* copy : graph.AddCopy(node, operands)->results())
      copies[node.result(copy->index())->id()] = {copy, argument};
  }
  return copies;
}

Literal LiteralOfArgument(const Value& argument, const ArrayRef& array) {
  Literal literal(Window::Whole(argument.shape()));
  const auto fill = [&]<typename T>(T) {
    std::copy_n(static_cast<const T*>(array.data), array.size, literal.data.begin());
  };
  if (array.dtype == DType::kI32) fill(int32_t{});
  if (array.dtype == DType::kF32) fill(float{});
  if (array.dtype == DType::kBool) fill(bool{});
  return literal;
}

absl::Status CheckSameAsATwin(const UnreadArgument& unread, const Batch& batch) {
  const ArrayRef& own = batch.at(unread.name);
  for (const std::string& twin : unread.twins) {
    if (std::memcmp(own.data, batch.at(twin).data, own.size * SizeOf(own.dtype)) == 0)
      return absl::OkStatus();
  }
  return InvalidArgument(
      "the program never reads ", unread.name, ". If it was exported with one tensor as both ",
      unread.name, " and ", unread.twins.back(), ", it reads ", unread.twins.back(),
      " in its place: export it with a .clone() for each. Otherwise export it without ",
      unread.name);
}

}  // namespace

void DataChecks::Add(const IntegerRange& range, std::string reader) {
  ranges_.push_back({range, std::move(reader)});
}

void DataChecks::Add(UnreadArgument argument) { unread_.push_back(std::move(argument)); }

absl::Status DataChecks::CopyFrom(const Graph& program) {
  const std::vector<CheapCopy> copies = CopyCheapNodes(program, graph_);
  for (RangeCheck& check : std::exchange(ranges_, {})) {
    const Value* integers = std::exchange(check.range.integers, nullptr);
    while (integers->producer() != nullptr && KeepsAllElements(*integers->producer()))
      integers = integers->producer()->operand(0);
    const auto [copy, argument] = copies[integers->id()];
    if (copy == nullptr) continue;
    if (argument != nullptr) check.argument = argument->name();
    if (integers != argument) {
      check.output = absl::StrCat(ranges_.size());
      graph_.AddOutput(copy, {.name = check.output});
    }
    ranges_.push_back(std::move(check));
  }
  WEFT_RETURN_IF_ERROR(RunPasses({DeadCodePass(), CommonSubexpressionPass()}, graph_).status());
  WEFT_RETURN_IF_ERROR(CheckConstants());
  return RewritePatterns(graph_);
}

// Runs the checks that depend on no argument. They need to run only once, so it then removes them.
absl::Status DataChecks::CheckConstants() {
  const auto is_constant = [&](const OutputRole& output) {
    return ranges_[std::stoul(output.name)].argument.empty();
  };
  const std::unique_ptr<Graph> constants = graph_.Clone();
  constants->RemoveOutputs(std::not_fn(is_constant));
  graph_.RemoveOutputs(is_constant);
  WEFT_RETURN_IF_ERROR(DeadCodePass().run(*constants).status());
  WEFT_ASSIGN_OR_RETURN(const Evaluation evaluation, Interpret(*constants, {}));
  for (const auto& [name, integers] : evaluation.outputs)
    WEFT_RETURN_IF_ERROR(CheckRange(ranges_[std::stoul(name)], integers.data));
  std::erase_if(ranges_, [](const RangeCheck& check) { return check.argument.empty(); });
  return DeadCodePass().run(graph_).status();
}

template <typename Integers>
absl::Status DataChecks::CheckRange(const RangeCheck& check, const Integers& integers) {
  const IntegerRange& range = check.range;
  for (const double integer : integers) {
    if ((integer >= range.least && integer <= range.most) ||
        std::ranges::count(range.also_allowed, integer) > 0) {
      continue;
    }
    return InvalidArgument(absl::StrFormat(
        "%s has the %s %.0f%s, which is not from %.0f to %.0f", check.reader, range.noun, integer,
        check.argument.empty() ? "" : ", made from " + check.argument, range.least, range.most));
  }
  return absl::OkStatus();
}

absl::Status DataChecks::Check(const Batch& batch) const {
  Literals arguments;
  for (const Value* argument : graph_.inputs()) {
    const auto array = batch.find(argument->name());
    if (array == batch.end()) return InvalidArgument("the batch lacks ", argument->name());
    WEFT_RETURN_IF_ERROR(array->second.CheckFits(*argument));
    if (!argument->uses().empty())
      arguments[argument->name()] = LiteralOfArgument(*argument, array->second);
  }
  for (const UnreadArgument& unread : unread_)
    WEFT_RETURN_IF_ERROR(CheckSameAsATwin(unread, batch));
  WEFT_ASSIGN_OR_RETURN(const Evaluation evaluation, Interpret(graph_, arguments));
  for (const RangeCheck& check : ranges_) {
    const ArrayRef& own = batch.at(check.argument);
    WEFT_RETURN_IF_ERROR(
        check.output.empty()
            ? CheckRange(check, std::span(static_cast<const int32_t*>(own.data), own.size))
            : CheckRange(check, evaluation.outputs.at(check.output).data));
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
