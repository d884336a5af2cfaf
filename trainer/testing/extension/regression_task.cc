// A kind of job from outside the core: a two-layer network that learns y = x[0] - x[1] from
// examples that it makes up. Its folder holds one file, named "regression".
#include <cmath>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"
#include "trainer/io/path.h"
#include "trainer/models/task.h"

namespace weft::trainer {
namespace {

constexpr int64_t kFeatures = 4;

class RegressionFeed : public Feed {
 public:
  int64_t size() const override { return 64; }
  std::string fingerprint() const override { return "sines"; }
  const DataSurvey& survey() const override { return survey_; }
  absl::Status Check(int64_t /*first*/, int64_t /*count*/) const override {
    return absl::OkStatus();
  }
  int64_t scored() const override { return std::ssize(y_); }

  absl::StatusOr<Batch> BatchAt(int64_t first, int64_t count) override {
    x_.clear();
    y_.clear();
    for (int64_t row = first; row < first + count; ++row) {
      for (int64_t i = 1; i <= kFeatures; ++i)
        x_.push_back(std::sin(static_cast<float>(row % size() * i)));
      y_.push_back(x_.end()[-kFeatures] - x_.end()[1 - kFeatures]);
    }
    return Batch{{"x", x_}, {"y", y_}};
  }

 private:
  DataSurvey survey_;
  std::vector<float> x_, y_;
};

class RegressionTask : public TrainingTask {
 public:
  explicit RegressionTask(std::string path) : path_(std::move(path)) {}

  const std::string& path() const override { return path_; }
  bool has_weights() const override { return false; }
  TaskShape shape() const override { return {.layers = 2, .width = kFeatures}; }

  absl::StatusOr<Model> Build(int64_t batch, const ModelLayout& layout,
                              const std::optional<std::vector<int64_t>>& layers) const override {
    Model model = {std::make_unique<Graph>(Mesh({{"dp", layout.dp}}))};
    Builder b(model.graph.get());
    Tensor x = b.Input("x", F32({batch, kFeatures}));
    for (int64_t layer = 0; layer < (layers ? std::ssize(*layers) : 2); ++layer) {
      const std::string name = "w" + std::to_string(layer);
      model.weights[name] = {{kFeatures, kFeatures}};
      x = x + Tanh(MatMul(x, b.Parameter(name, F32({kFeatures, kFeatures}))));
    }
    const Tensor error = Sum(x, {1}) - b.Input("y", F32({batch}));
    b.Output(std::string(Model::kLoss), Mean(error * error));
    WEFT_RETURN_IF_ERROR(b.status());
    return model;
  }

  absl::StatusOr<Initializer> InitializerOf(const Model& /*model*/, uint64_t seed) const override {
    return DefaultInitializer(seed);
  }
  absl::StatusOr<std::unique_ptr<Feed>> OpenFeed(
      DataSplit /*split*/, std::vector<std::string> /*not_data*/) const override {
    return std::make_unique<RegressionFeed>();
  }
  absl::StatusOr<ModelFiles> FilesToExport(const DataSurvey& /*data*/,
                                           const std::string& /*earlier*/) const override {
    return ModelFiles{{"regression", ""}};
  }
  Json ConfigFingerprint() const override { return Json::Object{{"features", kFeatures}}; }
  absl::StatusOr<std::string> WeightsFingerprint(const Model& /*model*/) const override {
    return "random";
  }
  std::optional<std::string> InputChangeSince(const std::string& /*earlier*/) const override {
    return std::nullopt;
  }
  std::string DescribeDropout() const override { return "no dropout"; }
  std::vector<std::string> Warnings(const Model& /*model*/) const override { return {}; }

 private:
  std::string path_;
};

const TaskRegistration kRegression({
    .name = "regression",
    .recognizes =
        [](const RunConfig::Model& model) {
          return PathExists(JoinPath(model.path, "regression"));
        },
    .open = [](const RunConfig& config,
               Weights) { return std::make_shared<RegressionTask>(config.model.path); },
});

}  // namespace
}  // namespace weft::trainer
