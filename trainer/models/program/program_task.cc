// A PyTorch module that returns its loss, as torch.export.save wrote it. docs/programs.md says what
// its data and weights may be.
#include <algorithm>
#include <bit>
#include <iterator>
#include <memory>
#include <set>
#include <utility>

#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
#include "trainer/data/glob.h"
#include "trainer/hub/resolve.h"
#include "trainer/importer/importer.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_files.h"
#include "trainer/models/language/chat_files.h"
#include "trainer/models/language/token_feed.h"
#include "trainer/models/program/arguments.h"
#include "trainer/models/program/fingerprint.h"
#include "trainer/models/program/labelled_feed.h"
#include "trainer/models/program/program_shape.h"
#include "trainer/models/program/state_dict.h"
#include "trainer/models/program/tensor_feed.h"
#include "trainer/models/program/weight_source.h"
#include "trainer/models/task.h"

namespace weft::trainer {
namespace {

bool DropsValues(const Node& node) {
  return node.HasAttribute(kDropoutRate) && node.attr<double>(kDropoutRate) > 0;
}

// For Muon. A hidden matrix is one that only products read, and the last of those is the head.
void MarkHiddenMatrices(Model& model) {
  WeightInfo* latest = nullptr;
  for (const Node& node : model.graph->nodes()) {
    if (!node.op().product) continue;
    latest = nullptr;
    for (const Value* factor : node.operands()) {
      const auto is_product = [](const Use& use) {
        return use.user != nullptr && use.user->op().product;
      };
      if (factor->kind() != ValueKind::kParameter || factor->rank() != 2 ||
          !std::ranges::all_of(factor->uses(), is_product)) {
        continue;
      }
      latest = &model.weights.at(factor->name());
      latest->is_hidden_matrix = true;
    }
  }
  if (latest != nullptr) latest->is_hidden_matrix = false;
}

class ProgramTask : public TrainingTask {
 public:
  ProgramTask(RunConfig config, TorchProgram program, std::vector<ProgramArgument> arguments,
              std::optional<ProgramWeightSource> source, Json fingerprint)
      : config_(std::move(config)),
        program_(std::move(program)),
        arguments_(std::move(arguments)),
        source_(std::move(source)),
        fingerprint_(std::move(fingerprint)) {
    const ProgramArgument* ids = TokenIdsOf(arguments_);
    shape_ = ShapeOfProgram(program_.graph(), config_.train.batch,
                            ids != nullptr ? ids->type.shape[1] : 1);
  }

  const std::string& path() const override { return config_.model.path; }
  bool has_weights() const override { return source_.has_value(); }

  TaskShape shape() const override { return shape_; }

  absl::StatusOr<Model> Build(
      int64_t /*batch*/, const ModelLayout& layout,
      const std::optional<std::vector<int64_t>>& /*layers*/) const override {
    Model model = {program_.graph().Clone()};
    model.graph->set_mesh(
        Mesh({{std::string(kDataAxis), layout.dp}, {"cp", layout.cp}, {"tp", layout.tp}}));
    WEFT_RETURN_IF_ERROR(model.graph->mesh().Validate());
    for (Node& node : model.graph->nodes()) {
      if (config_.model.dropout && DropsValues(node))
        node.SetAttribute(kDropoutRate, *config_.model.dropout);
    }
    DescribeWeights(program_.weights(), model);
    if (source_) {
      for (auto& [name, info] : model.weights)
        info.stored_type = source_->TypeInFiles(name).value_or(info.stored_type);
      for (const std::string& name : source_->kept_from_program())
        model.weights.at(name).is_new = true;
    }
    MarkHiddenMatrices(model);
    return model;
  }

  absl::StatusOr<Initializer> InitializerOf(const Model& /*model*/,
                                            uint64_t /*seed*/) const override {
    // A plan asks for no values, so it needs no source.
    return [this](const Value& weight, const Window& window, std::span<float> values) {
      if (source_) return source_->Read(weight, window, values);
      return InvalidArgument(
          R"(model.init = "random": a program does not say how to draw its weights; )",
          "export it with random ones");
    };
  }

  absl::StatusOr<std::unique_ptr<Feed>> OpenFeed(DataSplit split,
                                                 std::vector<std::string> not_data) const override {
    not_data.push_back(path());
    if (config_.model.weights.starts_with('/'))
      std::ranges::move(ModelPaths(config_.model.weights), std::back_inserter(not_data));
    WEFT_ASSIGN_OR_RETURN(DatasetOptions options,
                          DatasetOptionsOf(config_, split, std::move(not_data)));
    if (options.files.empty()) return InvalidArgument("data.train names no files");
    WEFT_ASSIGN_OR_RETURN(const GlobMatches first,
                          ExpandGlobs({&options.files[0].path, 1}, options.not_data));
    const BatchCheck check = [program = program_, path = path()](const Batch& batch) {
      return WithContext(program.CheckBatch(batch), "the data does not suit " + path);
    };
    if (ExtensionOf(first.files[0]) == ".safetensors")
      return OpenTensorFeed(arguments_, std::move(options), check);
    if (TokenIdsOf(arguments_) == nullptr) {
      const auto name_of = [](std::string* out, const ProgramArgument& each) { *out += each.name; };
      return InvalidArgument(
          first.files[0],
          ": the program's data must be .safetensors files, with a tensor for each of ",
          absl::StrJoin(arguments_, ", ", name_of));
    }
    WEFT_ASSIGN_OR_RETURN(options.tokenizer_folder, TokenizerFolder());
    if (!config_.model.chat_template.empty()) {
      const absl::StatusOr<std::string> source = ResolveChatTemplate(config_.model.chat_template);
      WEFT_RETURN_IF_ERROR(WithContext(source.status(), "model.chat_template"));
      options.chat_template = *source;
    }
    return OpenLabelledFeed(arguments_, std::move(options), split, check);
  }

  absl::StatusOr<ModelFiles> FilesToExport(const DataSurvey& /*data*/,
                                           const std::string& /*earlier*/) const override {
    return ModelFiles{{kStateDictFile, StateDictText(program_)}};
  }

  Json ConfigFingerprint() const override {
    Json settings = fingerprint_;
    settings.Set("dropout", DescribeDropout());
    return settings;
  }

  // A hash of the first few values of each tensor, and of which tensors are frozen.
  absl::StatusOr<std::string> WeightsFingerprint(const Model& /*model*/) const override {
    if (!source_) return "random";
    Digest digest;
    for (const ProgramWeight& weight : program_.weights()) {
      if (!weight.is_in_state_dict || NumElements(weight.shape) == 0) continue;
      Window start = Window::Whole(Shape(weight.shape.size(), 1));
      if (!weight.shape.empty()) start.shape.back() = std::min<int64_t>(weight.shape.back(), 256);
      std::vector<float> values(start.size());
      WEFT_RETURN_IF_ERROR(source_->Read(*program_.graph().FindInput(weight.name), start, values));
      digest.Add(weight.is_frozen ? 1 : 0);
      for (const float value : values) digest.Add(std::bit_cast<uint32_t>(value));
    }
    return absl::StrCat(absl::Hex(digest.value()));
  }

  std::optional<std::string> InputChangeSince(const std::string& /*earlier*/) const override {
    return std::nullopt;
  }

  std::string DescribeDropout() const override {
    std::set<double> rates;
    for (const Node& node : program_.graph().nodes()) {
      if (DropsValues(node))
        rates.insert(config_.model.dropout.value_or(node.attr<double>(kDropoutRate)));
    }
    return absl::StrCat("dropout ", rates.empty() ? "0" : absl::StrJoin(rates, " and "));
  }

  std::vector<std::string> Warnings(const Model& /*model*/) const override {
    if (!source_ || source_->kept_from_program().empty()) return {};
    return {absl::StrCat("model.weights lacks ", source_->kept_from_program().size(),
                         " parameters, such as ", Json(source_->kept_from_program()[0]).Brief(),
                         "; they start from the program's values")};
  }

 private:
  // Empty if there is no tokenizer.
  absl::StatusOr<std::string> TokenizerFolder() const {
    std::vector<std::string> folders = {std::string(FolderOf(path()))};
    if (!config_.model.weights.empty()) {
      WEFT_ASSIGN_OR_RETURN(const std::string weights,
                            ResolveModel(config_.model.weights, ModelParts::kAllButWeights));
      folders.emplace_back(IsFolder(weights) ? weights : FolderOf(weights));
    }
    const auto found = std::ranges::find_if(folders, [](const std::string& folder) {
      return PathExists(JoinPath(folder, model_files::kTokenizer));
    });
    return found == folders.end() ? "" : *found;
  }

  RunConfig config_;
  TorchProgram program_;
  std::vector<ProgramArgument> arguments_;
  std::optional<ProgramWeightSource> source_;  // Absent for a plan.
  Json fingerprint_;
  TaskShape shape_;
};

// The keys that cannot apply to any program.
absl::Status CheckKeys(const RunConfig& config) {
  if (config.data.pack) {
    return InvalidArgument(
        "data.pack: a program cannot be told where one row ends and the next begins, ",
        "so rows would attend to each other");
  }
  for (const std::string& input : {config.model.path, config.model.weights}) {
    for (const char* output : {"model", "adapter", "checkpoints"}) {
      if (!input.starts_with('/') || !IsWithin(input, JoinPath(config.output.dir, output)))
        continue;
      return InvalidArgument("the output would replace the input: the run writes ",
                             JoinPath(config.output.dir, output), ", which holds ", input,
                             "; choose another output.dir");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckKeysSuit(const RunConfig& config, const Graph& graph,
                           std::span<const ProgramArgument> arguments) {
  if (const int64_t batch = arguments[0].type.shape[0]; config.train.batch != batch) {
    return InvalidArgument("was exported for a batch of ", batch, ", but train.batch is ",
                           config.train.batch, "; set train.batch = ", batch,
                           ", or export it again. train.microbatches and ",
                           "parallel.dp divide that batch");
  }
  const ProgramArgument* ids = TokenIdsOf(arguments);
  if (ids != nullptr && config.given.contains("train.seq_len") &&
      config.train.seq_len != ids->type.shape[1]) {
    return InvalidArgument("was exported for sequences of ", ids->type.shape[1],
                           " tokens, but train.seq_len is ", config.train.seq_len,
                           "; remove that key, or export it again");
  }
  if (config.model.dropout > 0 && std::ranges::none_of(graph.nodes(), DropsValues))
    return InvalidArgument("has no dropout whose rate model.dropout could replace");
  return absl::OkStatus();
}

absl::StatusOr<std::shared_ptr<const TrainingTask>> OpenProgramTask(RunConfig config,
                                                                    Weights weights) {
  std::string& path = config.model.path;
  path = ResolvePath(path, config.model.base);
  WEFT_RETURN_IF_ERROR(CheckKeys(config));
  WEFT_ASSIGN_OR_RETURN(
      TorchProgram program,
      TorchProgram::Open(path, {.buffers_are_fixed = config.model.weights.empty()}));
  absl::StatusOr<std::vector<ProgramArgument>> arguments = ArgumentsOf(program.graph());
  WEFT_RETURN_IF_ERROR(WithContext(
      arguments.ok() ? CheckKeysSuit(config, program.graph(), *arguments) : arguments.status(),
      path));
  std::optional<ProgramWeightSource> source;
  Json fingerprint = Json::Object();
  if (weights == Weights::kRead) {
    WEFT_ASSIGN_OR_RETURN(fingerprint, FingerprintProgram(program, path));
    std::string files;
    if (!config.model.weights.empty()) {
      WEFT_ASSIGN_OR_RETURN(files, ResolveModel(config.model.weights, ModelParts::kAllOfAnyFamily));
    }
    absl::StatusOr<ProgramWeightSource> opened = ProgramWeightSource::Open(program, files);
    WEFT_RETURN_IF_ERROR(WithContext(opened.status(), path));
    source = *std::move(opened);
  }
  return std::make_shared<ProgramTask>(std::move(config), std::move(program), *std::move(arguments),
                                       std::move(source), std::move(fingerprint));
}

const TaskRegistration kProgram({
    .name = "program",
    .recognizes = [](const RunConfig::Model& model) { return ExtensionOf(model.path) == ".pt2"; },
    .open = OpenProgramTask,
});

}  // namespace
}  // namespace weft::trainer
