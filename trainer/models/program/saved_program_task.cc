// A folder that a program's run wrote: its export, or the files of a checkpoint. It lists the
// tensors, which is all that `weft export` needs, and cannot be trained.
#include <memory>
#include <utility>

#include "autograd/base/status.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"
#include "trainer/models/program/state_dict.h"
#include "trainer/models/task.h"

namespace weft::trainer {
namespace {

class SavedProgramTask : public TrainingTask {
 public:
  explicit SavedProgramTask(std::string path) : path_(std::move(path)) {}

  const std::string& path() const override { return path_; }
  bool has_weights() const override { return false; }
  TaskShape shape() const override { return {}; }

  absl::StatusOr<Model> Build(
      int64_t /*batch*/, const ModelLayout& /*layout*/,
      const std::optional<std::vector<int64_t>>& /*layers*/) const override {
    return ReadStateDict(JoinPath(path_, kStateDictFile));
  }

  absl::StatusOr<ModelFiles> FilesToExport(const DataSurvey& /*data*/,
                                           const std::string& /*earlier*/) const override {
    WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(JoinPath(path_, kStateDictFile)));
    return ModelFiles{{kStateDictFile, text}};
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
};

const TaskRegistration kSavedProgram({
    .name = "saved program",
    .recognizes =
        [](const RunConfig::Model& model) {
          return PathExists(JoinPath(model.path, kStateDictFile));
        },
    .open = [](const RunConfig& config,
               Weights) -> absl::StatusOr<std::shared_ptr<const TrainingTask>> {
      return std::make_shared<SavedProgramTask>(config.model.path);
    },
});

}  // namespace
}  // namespace weft::trainer
