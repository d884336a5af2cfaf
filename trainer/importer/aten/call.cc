#include "trainer/importer/aten/call.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <limits>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "autograd/base/registry.h"
#include "autograd/base/status.h"
#include "autograd/ops/ops.h"
#include "autograd/ops/shapes.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

using ArgumentKind = ExportedArgument::Kind;

// Arguments that a lowering need not read. The results' recorded types imply them, or they only say
// where PyTorch keeps a tensor.
constexpr auto kImpliedArguments =
    std::to_array<std::string_view>({"dtype", "size", "shape", "device", "layout", "memory_format",
                                     "pin_memory", "non_blocking", "implicit", "out"});

int64_t ToInt(double number) {
  return std::isnan(number) ? 0 : static_cast<int64_t>(std::clamp(number, -0x1p62, 0x1p62));
}

const TensorMeta& OrScalar(const TensorMeta* meta) {
  static const auto* const kScalar = new TensorMeta;
  return meta != nullptr ? *meta : *kScalar;
}

}  // namespace

AtenCall::AtenCall(Builder& builder, const ExportedNode& node, Operands operands,
                   std::vector<const TensorMeta*> results)
    : builder_(builder),
      node_(node),
      operands_(std::move(operands)),
      results_(std::move(results)),
      is_read_(node.arguments.size()) {}

const ExportedArgument* AtenCall::Find(std::string_view name) const {
  const auto found = name.empty()
                         ? node_.arguments.begin()
                         : std::ranges::find(node_.arguments, name, &ExportedArgument::name);
  return found == node_.arguments.end() || found->kind == ArgumentKind::kNone ? nullptr : &*found;
}

const ExportedArgument* AtenCall::Read(std::string_view name) {
  const ExportedArgument* argument = Find(name);
  if (argument != nullptr) is_read_[argument - node_.arguments.data()] = true;
  return argument;
}

Tensor AtenCall::Wrap(const std::string& tensor) const {
  return tensor.empty() ? Tensor() : builder_.Wrap(operands_.at(tensor).value);
}

const TensorMeta& AtenCall::ResultMeta(size_t index) const {
  return OrScalar(index < results_.size() ? results_[index] : nullptr);
}

TensorType AtenCall::ResultType(size_t index) const { return ResultMeta(index).type(); }

const TensorMeta& AtenCall::MetaOf(std::string_view name, size_t index) const {
  const ExportedArgument* argument = Find(name);
  const bool is_tensor =
      argument != nullptr && index < argument->tensors.size() && !argument->tensors[index].empty();
  return OrScalar(is_tensor ? operands_.at(argument->tensors[index]).meta : nullptr);
}

bool AtenCall::Has(std::string_view name) const { return Find(name) != nullptr; }

bool AtenCall::IsTensor(std::string_view name) const {
  const ExportedArgument* argument = Find(name);
  return argument != nullptr && argument->kind == ArgumentKind::kTensor &&
         !argument->tensors[0].empty();
}

DType AtenCall::TypeOf(std::string_view name) const {
  if (IsTensor(name)) return Wrap(Find(name)->tensors[0]).dtype();
  return Has(name) ? Find(name)->number_type : DType::kBool;
}

Tensor AtenCall::Get(std::string_view name) {
  if (IsTensor(name)) return Wrap(Read(name)->tensors[0]);
  return Refuse(absl::StrCat("without a tensor as ", name.empty() ? "its first argument" : name));
}

Tensor AtenCall::As(DType dtype, std::string_view name) {
  if (IsTensor(name)) return Converted(Get(name), dtype);
  const double number = Number(name);
  // Programs use the extremes of int64 to mean "beyond any other value". The extremes of int32
  // serve as well.
  const bool is_too_wide = std::abs(number) > 0x1p31 && std::abs(number) < 0x1p62;
  if (dtype == DType::kI32 && is_too_wide) return Refuse("with an integer of over 32 bits");
  return Filled(builder_, {dtype, {}}, number);
}

Tensor AtenCall::Optional(std::string_view name) { return Has(name) ? Get(name) : Tensor(); }

std::vector<Tensor> AtenCall::List(std::string_view name) {
  std::vector<Tensor> tensors;
  if (const ExportedArgument* argument = Read(name)) {
    for (const std::string& tensor : argument->tensors) tensors.push_back(Wrap(tensor));
  }
  return tensors;
}

double AtenCall::Number(std::string_view name, std::optional<double> fallback) {
  const ExportedArgument* argument = Read(name);
  if (argument == nullptr && fallback) return *fallback;
  if (argument != nullptr && argument->numbers.size() == 1) return argument->numbers[0];
  Refuse(absl::StrCat("without a number as ", name));
  return 1;
}

int64_t AtenCall::Int(std::string_view name, std::optional<int64_t> fallback) {
  return !Has(name) && fallback ? *fallback : ToInt(Number(name));
}

std::string_view AtenCall::Text(std::string_view name, std::string_view fallback) {
  const ExportedArgument* argument = Read(name);
  return argument == nullptr ? fallback : argument->text;
}

std::vector<double> AtenCall::Numbers(std::string_view name) {
  const ExportedArgument* argument = Read(name);
  if (argument == nullptr) return {};
  if (!argument->tensors.empty()) Refuse(absl::StrCat("with a tensor as ", name));
  return argument->numbers;
}

Shape AtenCall::Ints(std::string_view name, Shape fallback) {
  Shape ints;
  std::ranges::transform(Numbers(name), std::back_inserter(ints), ToInt);
  return ints.empty() ? std::move(fallback) : std::move(ints);
}

int AtenCall::CheckedAxis(int64_t axis, int rank) const {
  const absl::StatusOr<int> checked = CheckAxis(axis, std::max(rank, 1));
  if (!checked.ok()) builder_.Fail(checked.status());
  return checked.value_or(0);
}

int AtenCall::Axis(std::string_view name, int rank, std::optional<int64_t> fallback) {
  return CheckedAxis(Int(name, fallback), rank);
}

Shape AtenCall::Axes(std::string_view name, int rank) {
  Shape axes = Ints(name, AxisRange(0, rank));
  for (int64_t& axis : axes) axis = CheckedAxis(axis, rank);
  std::ranges::sort(axes);
  return rank == 0 ? Shape() : axes;
}

void AtenCall::Ignore(std::initializer_list<std::string_view> names) {
  for (const std::string_view name : names) Read(name);
}

Tensor AtenCall::Refuse(std::string_view why) const { return builder_.Fail(InvalidArgument(why)); }

void AtenCall::Write(std::string_view name, Tensor value) {
  if (Get(name).value() != nullptr) writes_.emplace_back(Find(name)->tensors[0], value);
}

Tensor AtenCall::InRange(Tensor integers, IntegerRange range) {
  if (integers.value() == nullptr || integers.dtype() != DType::kI32 ||
      NumElements(integers.shape()) == 0) {
    return integers;
  }
  // Refer to the integers through a new node. If they are a buffer that is later replaced by a
  // constant, that node then reads the constant.
  range.integers = Unsqueeze(integers, 0).value();
  ranges_.push_back(std::move(range));
  return integers;
}

Tensor AtenCall::Indices(Tensor indices, int64_t extent, std::vector<double> also_allowed) {
  return InRange(indices, {.noun = "index",
                           .least = 0,
                           .most = static_cast<double>(extent - 1),
                           .also_allowed = std::move(also_allowed)});
}

Tensor AtenCall::IndicesFromEitherEnd(Tensor indices, int64_t extent) {
  const auto count = static_cast<double>(extent);
  return InRange(indices, {.noun = "index", .least = -count, .most = count - 1});
}

Tensor AtenCall::Within32Bits(Tensor result) {
  if (ResultMeta().scalar_type != ScalarType::kInt64) return result;
  return InRange(result, {.noun = "result", .least = -0x1p31, .most = 0x1p31 - 1});
}

void AtenCall::RefuseUnreadArguments() const {
  // Skip the first argument, which may rightly go unread: `zeros_like` needs only its shape.
  for (size_t i = 1; i < node_.arguments.size(); ++i) {
    const ExportedArgument& argument = node_.arguments[i];
    if (!is_read_[i] && argument.kind != ArgumentKind::kNone &&
        std::ranges::count(kImpliedArguments, argument.name) == 0) {
      Refuse(absl::StrCat("with the argument ", argument.name));
    }
  }
}

AtenOps::AtenOps(std::initializer_list<AtenOp> ops) {
  for (const AtenOp& op : ops) {
    for (const std::string_view name : absl::StrSplit(op.name, ' ')) {
      const size_t colons = name.find("::");
      autograd::Registry<AtenOp>::Global().Add(
          {colons == std::string_view::npos
               ? absl::StrCat("aten.", name)
               : absl::StrCat(name.substr(0, colons), ".", name.substr(colons + 2)),
           op.lower});
    }
  }
}

const AtenOp* FindAtenOp(std::string_view name) {
  return autograd::Registry<AtenOp>::Global().Find(name);
}

std::vector<const AtenOp*> AllAtenOps() { return autograd::Registry<AtenOp>::Global().All(); }

}  // namespace weft::trainer
