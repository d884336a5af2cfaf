// A folder that a program's run wrote: its export, or the files of a checkpoint. It lists the
// tensors, which is all that `weft export` needs, and cannot be trained.
#include <memory>
#include <utility>

#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/models/program/state_dict.h"
#include "trainer/models/task.h"

namespace weft::trainer {
namespace {

class SavedProgramTask : public TrainingTask {
 public:
  SavedProgramTask(std::string path, std::vector<ProgramWeight> weights)
      : path_(std::move(path)), weights_(std::move(weights)) {}

  const std::string& path() const override { return path_; }
  bool has_weights() const override { return false; }
  TaskShape shape() const override { return {}; }

  absl::StatusOr<Model> Build(
      int64_t /*batch*/, const ModelLayout& /*layout*/,
      const std::optional<std::vector<int64_t>>& /*layers*/) const override {
    Model model = {std::make_unique<Graph>()};
    for (const ProgramWeight& weight : weights_) {
      const ValueKind kind = weight.is_parameter ? ValueKind::kParameter : ValueKind::kState;
      WEFT_RETURN_IF_ERROR(
          WithContext(model.graph->AddInput(kind, weight.name, F32(weight.shape)).status(), path_));
    }
    DescribeWeights(weights_, model);
    return model;
  }

  absl::StatusOr<ModelFiles> FilesToExport(const DataSurvey& /*data*/,
                                           const std::string& /*earlier*/) const override {
    return ModelFiles{{kStateDictFile, StateDictText(weights_)}};
  }

  absl::StatusOr<Initializer> InitializerOf(const Model& /*model*/,
                                            uint64_t /*seed*/) const override {
    return NoGraph();
  }
  absl::StatusOr<std::unique_ptr<Feed>> OpenFeed(
      DataSplit /*split*/, std::vector<std::string> /*not_data*/) const override {
    return NoGraph();
  }
  absl::StatusOr<std::string> WeightsFingerprint(const Model& /*model*/) const override {
    return NoGraph();
  }
  Json ConfigFingerprint() const override { return Json::Object(); }
  std::optional<std::string> InputChangeSince(const std::string& /*earlier*/) const override {
    return std::nullopt;
  }
  std::string DescribeDropout() const override { return ""; }
  std::vector<std::string> Warnings(const Model& /*model*/) const override { return {}; }

 private:
  absl::Status NoGraph() const {
    return InvalidArgument(path_,
                           ": has a program's weights, but not its graph; name the .pt2 file as ",
                           "model.path, and this folder as model.weights");
  }

  std::string path_;
  std::vector<ProgramWeight> weights_;
};

const TaskRegistration kSavedProgram({
    .name = "saved program",
    .recognizes =
        [](const RunConfig::Model& model) {
          return PathExists(JoinPath(model.path, kStateDictFile));
        },
    .open = [](const RunConfig& config,
               Weights) -> absl::StatusOr<std::shared_ptr<const TrainingTask>> {
      WEFT_ASSIGN_OR_RETURN(std::vector<ProgramWeight> weights,
                            ReadStateDict(JoinPath(config.model.path, kStateDictFile)));
      return std::make_shared<SavedProgramTask>(config.model.path, std::move(weights));
    },
});

}  // namespace
}  // namespace weft::trainer
