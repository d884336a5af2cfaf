#include "trainer/importer/importer.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <map>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"
#include "autograd/passes/cleanup.h"
#include "trainer/importer/archive/program_archive.h"
#include "trainer/importer/data_checks.h"
#include "trainer/importer/lowering.h"
#include "trainer/importer/patterns/patterns.h"
#include "trainer/importer/refusals.h"
#include "trainer/importer/sharing.h"

namespace weft {

using trainer::ExportedInput;
using trainer::ProgramTensor;

namespace {

std::string_view NameOf(trainer::ScalarType type) {
  using enum trainer::ScalarType;
  if (DTypeFor(type) != DType::kF32) return type == kBool ? "bool" : "int64";
  if (type == kFloat16 || type == kBFloat16) return type == kFloat16 ? "float16" : "bfloat16";
  return type == kFloat32 ? "float32" : "float64";
}

// Hashes the ops and their settings. Integers are left out, since most are sizes, which change with
// the batch. Checkpoints store the hash, so the way it is computed must not change.
uint64_t FingerprintOf(const trainer::ExportedGraph& graph) {
  uint64_t hash = 0;
  for (const trainer::ExportedNode& node : graph.nodes) {
    hash = Mix64(hash ^ StableHash(node.target));
    for (const trainer::ExportedArgument& argument : node.arguments) {
      hash = Mix64(hash ^ StableHash(argument.text));
      if (argument.graph != nullptr) hash = Mix64(hash ^ FingerprintOf(*argument.graph));
      if (argument.number_type == DType::kI32) continue;
      for (const double number : argument.numbers)
        hash = Mix64(hash ^ std::bit_cast<uint64_t>(number));
    }
  }
  return hash;
}

template <typename T>
bool HasIntegerFrom(double size, const ExportedInput& source, std::span<T> values) {
  return source.meta.type().dtype == DType::kI32 &&
         std::ranges::any_of(values, [&](T value) { return std::abs(value) >= size; });
}

bool IsTrained(const ExportedInput& input) {
  return input.kind == ExportedInput::Kind::kParameter && input.meta.requires_grad;
}

// In PyTorch, a step changes whatever shares a trained parameter's memory. Weft can follow that
// only for a tie, which is the same tensor under another name.
absl::Status CheckSharedMemory(std::span<const ExportedInput> inputs) {
  std::map<std::pair<std::string_view, int64_t>, const ExportedInput*> by_start;
  for (const ExportedInput& input : inputs) {
    const trainer::TensorMeta& meta = input.meta;
    if (!input.has_values || NumElements(meta.sizes) == 0) continue;
    const ExportedInput& first =
        *by_start.try_emplace({input.entry, meta.offset}, &input).first->second;
    const bool is_tie = IsTrained(first) && IsTrained(input) && first.meta.sizes == meta.sizes &&
                        first.meta.strides == meta.strides;
    if (is_tie || (!IsTrained(first) && !IsTrained(input))) continue;
    return InvalidArgument(first.name, " and ", input.name,
                           " share memory but are not one tensor; ",
                           "keep one, and take its view or its detach() in forward");
  }
  return absl::OkStatus();
}

}  // namespace

class TorchProgram::Impl {
 public:
  Impl(trainer::ProgramArchive archive, const ImportOptions& options)
      : archive_(std::move(archive)), options_(options) {}

  absl::Status Import() {
    trainer::ProgramTensors tensors;
    trainer::Refusals refusals;
    WEFT_RETURN_IF_ERROR(CheckSharedMemory(archive_.inputs()));
    WEFT_RETURN_IF_ERROR(AddInputs(tensors));
    const trainer::ProgramTensors inputs = tensors;
    WEFT_RETURN_IF_ERROR(LowerNodes(archive_.graph(), tensors, graph_, refusals, checks_));
    WEFT_RETURN_IF_ERROR(AddLoss(tensors));
    WEFT_RETURN_IF_ERROR(AddUpdates(inputs, tensors));
    WEFT_RETURN_IF_ERROR(refusals.Check(graph_));
    WEFT_RETURN_IF_ERROR(InlineFixedBuffers());
    for (const trainer::UnreadArgument& unread : ArgumentsThatMayBeShared(archive_))
      checks_.Add(unread);
    WEFT_RETURN_IF_ERROR(checks_.CopyFrom(graph_));
    WEFT_RETURN_IF_ERROR(DeadCodePass().run(graph_).status());
    RemoveUnreadConstants();
    return trainer::RewritePatterns(graph_);
  }

  const trainer::ExportedGraph& exported() const { return archive_.graph(); }
  const Graph& graph() const { return graph_; }
  const std::vector<ProgramWeight>& weights() const { return weights_; }
  const trainer::DataChecks& checks() const { return checks_; }

  const ProgramWeight* Find(std::string_view name) const {
    const auto found = index_.find(name);
    return found == index_.end() ? nullptr : &weights_[found->second];
  }

  absl::Status Read(std::string_view name, ShapeView view, const Window& window,
                    std::span<float> values) const {
    if (Find(name) == nullptr) return InvalidArgument("the program has no weight ", name);
    const ExportedInput& source = *sources_.at(name);
    WEFT_RETURN_IF_ERROR(archive_.Read(source, view, window, values));
    if (!HasIntegerFrom(0x1p24, source, values)) return absl::OkStatus();
    return InvalidArgument(name,
                           ": has an integer of 2^24 or more, which Weft would save rounded; ",
                           "if it never changes, register it with persistent=False");
  }

 private:
  absl::Status AddInputs(trainer::ProgramTensors& tensors) {
    using Kind = ExportedInput::Kind;
    WEFT_ASSIGN_OR_RETURN(const trainer::Json renamed, archive_.ReadExtraJson("stored_names.json"));
    Builder builder(&graph_);
    // Weights are tied if they are the same elements of the same entry. PyTorch gives all that have
    // no values one empty entry, so those are told apart by their names in the weights' files, or
    // else by how the graph reads them.
    std::map<std::string, std::string> read_as = TiesWithoutValues(archive_);
    std::map<std::tuple<std::string, int64_t, Shape, Shape>, size_t> by_place;
    for (const ExportedInput& input : archive_.inputs()) {
      const trainer::TensorMeta& meta = input.meta;
      std::string entry(input.has_values ? input.entry : TextField(renamed, input.name));
      if (entry.empty()) entry = read_as[input.name];
      if (input.kind != Kind::kArgument && !entry.empty() && NumElements(meta.sizes) > 0) {
        const auto [place, is_new] =
            by_place.try_emplace({entry, meta.offset, meta.sizes, meta.strides}, weights_.size());
        if (!is_new) {
          ProgramWeight& first = weights_[place->second];
          if (input.kind != Kind::kConstant) first.tied_names.push_back(input.name);
          tensors[input.tensor] = std::shared_ptr(tensors.at(sources_.at(first.name)->tensor));
          continue;
        }
      }
      const bool is_parameter = input.kind == Kind::kParameter && IsFloat(meta.type().dtype);
      const Tensor value = input.kind == Kind::kArgument ? builder.Input(input.name, meta.type())
                           : is_parameter ? builder.Parameter(input.name, meta.type())
                                          : builder.State(input.name, meta.type());
      WEFT_RETURN_IF_ERROR(builder.status());
      tensors[input.tensor] = std::make_shared<ProgramTensor>(value.value());
      if (input.kind == Kind::kArgument) continue;
      sources_[input.name] = &input;
      weights_.push_back({.name = input.name,
                          .stored_name = std::string(TextField(renamed, input.name)),
                          .shape = meta.sizes,
                          .dtype = std::string(NameOf(meta.scalar_type)),
                          .is_parameter = is_parameter,
                          .is_frozen = is_parameter && !meta.requires_grad,
                          .is_in_state_dict = input.kind != Kind::kConstant,
                          .has_values = input.has_values});
    }
    IndexWeights();
    return absl::OkStatus();
  }

  void IndexWeights() {
    index_.clear();
    for (size_t i = 0; i < weights_.size(); ++i) index_[weights_[i].name] = i;
  }

  static absl::StatusOr<Tensor> OutputNamed(const std::string& name,
                                            const trainer::ProgramTensors& tensors,
                                            Builder& builder) {
    const auto found = tensors.find(name);
    if (found != tensors.end()) return found->second->Read(builder);
    return InvalidArgument("no node makes the output ", trainer::Json(name).Brief());
  }

  absl::Status AddLoss(const trainer::ProgramTensors& tensors) {
    Builder builder(&graph_);
    WEFT_ASSIGN_OR_RETURN(const Tensor loss,
                          OutputNamed(archive_.first_output(), tensors, builder));
    if (!IsFloat(loss.dtype()) || NumElements(loss.shape()) != 1) {
      return InvalidArgument("the module's first output must be its loss, one float, but it is ",
                             loss.type().ToString(), "; export a module that returns the loss");
    }
    builder.Output(std::string(kLoss), Reshape(loss, {}));
    return builder.status();
  }

  // A program writes its buffers in place or, after run_decompositions(), returns their new values.
  absl::Status AddUpdates(const trainer::ProgramTensors& inputs,
                          const trainer::ProgramTensors& tensors) {
    Builder builder(&graph_);
    for (const ProgramWeight& weight : weights_) {
      Tensor latest = inputs.at(sources_.at(weight.name)->tensor)->Read(builder);
      for (const std::string& name : NamesOf(weight)) {
        const auto returned = archive_.buffer_updates().find(name);
        if (returned == archive_.buffer_updates().end()) continue;
        WEFT_ASSIGN_OR_RETURN(latest, OutputNamed(returned->second, tensors, builder));
      }
      Value* stored = graph_.FindInput(weight.name);
      if (latest.value() == stored) continue;
      if (weight.is_parameter || latest.type() != stored->type()) {
        return InvalidArgument("forward overwrites ", weight.name,
                               ", which Weft allows only for a buffer that keeps its type");
      }
      builder.Update(builder.Wrap(stored), latest);
    }
    return builder.status();
  }

  static std::vector<std::string> NamesOf(const ProgramWeight& weight) {
    std::vector<std::string> names = weight.tied_names;
    names.push_back(weight.name);
    return names;
  }

  // A buffer that is never written, such as a mask, becomes a constant whose values passes can
  // read. If the state_dict has it, it also stays an input, so that checkpoints and exports include
  // it.
  absl::Status InlineFixedBuffers() {
    constexpr int64_t kMostInlinedElements = int64_t{1} << 22;
    const std::vector<bool> is_updated = UpdatedInputs();
    Builder builder(&graph_);
    builder.InsertBefore(graph_.Next(nullptr));
    for (Value* input : graph_.inputs()) {
      const int64_t size = NumElements(input->shape());
      if (input->kind() != ValueKind::kState || is_updated[input->id()] || input->uses().empty() ||
          size > kMostInlinedElements) {
        continue;
      }
      WEFT_ASSIGN_OR_RETURN(std::vector<double> values, ValuesOf(*input));
      if (values.empty()) continue;
      const Tensor constant = Constant(builder, input->type(), std::move(values));
      WEFT_RETURN_IF_ERROR(builder.status());
      graph_.ReplaceAllUses(input, constant.value());
    }
    return absl::OkStatus();
  }

  void RemoveUnreadConstants() {
    const std::vector<bool> is_updated = UpdatedInputs();
    graph_.RemoveInputs([&](const Value& input) {
      return input.kind() == ValueKind::kState && !Find(input.name())->is_in_state_dict &&
             input.uses().empty() && !is_updated[input.id()];
    });
    std::erase_if(weights_, [&](const ProgramWeight& weight) {
      return !weight.is_in_state_dict && graph_.FindInput(weight.name) == nullptr;
    });
    IndexWeights();
  }

  // By the values' ids.
  std::vector<bool> UpdatedInputs() const {
    std::vector<bool> is_updated(graph_.value_id_limit());
    for (int i = 0; i < std::ssize(graph_.outputs()); ++i) {
      if (const Value* updated = graph_.output_role(i).updates) is_updated[updated->id()] = true;
    }
    return is_updated;
  }

  // Empty if the program was saved without them, or if the caller may give others.
  absl::StatusOr<std::vector<double>> ValuesOf(const Value& buffer) const {
    const ExportedInput& source = *sources_.at(buffer.name());
    if (!source.has_values ||
        (source.kind != ExportedInput::Kind::kConstant && !options_.buffers_are_fixed))
      return std::vector<double>();
    std::vector<double> values(NumElements(buffer.shape()));
    WEFT_RETURN_IF_ERROR(
        archive_.Read(source, buffer.shape(), Window::Whole(buffer.shape()), std::span(values)));
    if (HasIntegerFrom(0x1p31, source, std::span(values)))
      return InvalidArgument(source.name, ": has an integer of over 32 bits");
    return values;
  }

  trainer::ProgramArchive archive_;
  ImportOptions options_;
  Graph graph_;
  trainer::DataChecks checks_;
  std::vector<ProgramWeight> weights_;
  // By the weights' names.
  absl::flat_hash_map<std::string, size_t> index_;
  absl::flat_hash_map<std::string, const ExportedInput*> sources_;
};

absl::StatusOr<TorchProgram> TorchProgram::Open(const std::string& path,
                                                const ImportOptions& options) {
  WEFT_ASSIGN_OR_RETURN(trainer::ProgramArchive archive, trainer::ProgramArchive::Open(path));
  const auto impl = std::make_shared<Impl>(std::move(archive), options);
  WEFT_RETURN_IF_ERROR(WithContext(impl->Import(), path));
  return TorchProgram(impl);
}

const Graph& TorchProgram::graph() const { return impl_->graph(); }
const std::vector<ProgramWeight>& TorchProgram::weights() const { return impl_->weights(); }

absl::Status TorchProgram::CheckBatch(const Batch& batch) const {
  return impl_->checks().Check(batch);
}

uint64_t TorchProgram::fingerprint() const { return FingerprintOf(impl_->exported()); }

EngineOptions TorchProgram::engine_options() const {
  EngineOptions options;
  options.training->frozen = [impl = impl_](const Value& parameter) {
    const ProgramWeight* weight = impl->Find(parameter.name());
    return weight != nullptr && weight->is_frozen;
  };
  options.initializer = [impl = impl_](const Value& weight, const Window& window,
                                       std::span<float> values) {
    return impl->Read(weight.name(), weight.shape(), window, values);
  };
  options.initializes_state = true;
  return options;
}

}  // namespace weft
