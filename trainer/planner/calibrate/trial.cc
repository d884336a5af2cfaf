#include "trainer/planner/calibrate/trial.h"

#include <algorithm>
#include <utility>

#include "absl/strings/substitute.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft::trainer {

std::vector<int32_t> UnevenRowStarts(int64_t batch, int64_t seq_len) {
  const RandomStream random(0, 0, 1);
  std::vector<int32_t> starts(batch * seq_len);
  for (int64_t i = 0; i < std::ssize(starts); ++i) {
    const auto position = static_cast<int32_t>(i % seq_len);
    const int64_t from_last = ((batch - 1 - (i / seq_len)) * seq_len) + position;
    const bool starts_row = position == 0 || random[from_last] % seq_len < 4;
    starts[i] = starts_row ? position : starts[i - 1];
  }
  return starts;
}

Workload Gpt2(int64_t vocabulary, int64_t width, int64_t layers, int64_t heads, int64_t batch,
              int64_t seq_len) {
  return {absl::Substitute(R"({"model_type": "gpt2", "vocab_size": $0, "n_embd": $1, "n_layer": $2,
      "n_head": $3, "attn_pdrop": 0, "embd_pdrop": 0, "resid_pdrop": 0})",
                           vocabulary, width, layers, heads),
          batch, seq_len};
}

Workload Llama(int64_t vocabulary, int64_t width, int64_t batch, int64_t seq_len) {
  return {absl::Substitute(R"({"model_type": "llama", "vocab_size": $0, "hidden_size": $1,
      "intermediate_size": $2, "num_hidden_layers": 2, "num_attention_heads": 4,
      "num_key_value_heads": 2})",
                           vocabulary, width, 3 * width),
          batch, seq_len};
}

Workload Mixtral(int64_t vocabulary, int64_t width, int64_t batch, int64_t seq_len) {
  return {absl::Substitute(R"({"model_type": "mixtral", "vocab_size": $0, "hidden_size": $1,
      "intermediate_size": $1, "num_hidden_layers": 2, "num_attention_heads": 4,
      "num_key_value_heads": 2, "num_local_experts": 8, "num_experts_per_tok": 2})",
                           vocabulary, width),
          batch, seq_len};
}

absl::StatusOr<Trial> Trial::Create(const Workload& workload, EngineOptions options,
                                    const ModelLayout& layout, int64_t pp) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ParseJson(workload.config));
  WEFT_ASSIGN_OR_RETURN(ModelConfig config, ParseModelConfig(json));
  config.embedding_dropout = workload.residual_dropout;
  for (LayerSpec& layer : config.layers) {
    layer.attention_dropout = workload.attention_dropout;
    layer.residual_dropout = workload.residual_dropout;
  }
  WEFT_ASSIGN_OR_RETURN(
      const LanguageModel model,
      BuildTrainingModel(config, workload.batch, workload.seq_len, layout, workload.packed));
  std::vector<MeshAxis> axes(model.graph->mesh().axes().begin(), model.graph->mesh().axes().end());
  if (pp > 1) axes.push_back({std::string(kPipelineAxis), pp});
  options.mesh = Mesh(std::move(axes));
  options.training = {
      .loss = std::string(LanguageModel::kLoss), .optimizer = AdamW(), .clip_norm = 1};
  options.initializer = [&](const Value& parameter, const Window& window, std::span<float> values) {
    const WeightInfo& weight = model.weights.at(parameter.name());
    FillNormal(/*seed=*/0, weight.stddev, parameter, window, values);
    for (float& value : values) value += weight.mean;
    return absl::OkStatus();
  };

  Trial trial;
  WEFT_ASSIGN_OR_RETURN(trial.engine_, Engine::Create(*model.graph, options));
  const RandomStream random(0, 0, 0);
  trial.tokens_.resize(workload.batch * workload.seq_len + 1);
  // From the end, so that batches of any size have the same last sequence.
  for (int64_t i = 0; i < std::ssize(trial.tokens_); ++i)
    trial.tokens_.rbegin()[i] = static_cast<int32_t>(random[i] % config.vocab_size);
  trial.seq_len_ = workload.seq_len;
  if (workload.packed) trial.row_starts_ = UnevenRowStarts(workload.batch, workload.seq_len);
  if (model.balance_weight)
    trial.lengths_.assign(workload.batch, static_cast<int32_t>(workload.seq_len));
  return trial;
}

absl::StatusOr<StepResult> Trial::Step() { return StepWith(std::span(tokens_).subspan(1)); }

absl::StatusOr<StepResult> Trial::StepOnLastSequence() {
  std::vector<int32_t> targets(tokens_.begin() + 1, tokens_.end());
  std::fill(targets.begin(), targets.end() - seq_len_, -1);
  return StepWith(targets);
}

absl::StatusOr<StepResult> Trial::StepWith(std::span<const int32_t> targets) {
  constexpr double kLearningRate = 3e-4;
  const std::span<const int32_t> tokens = tokens_;
  Batch batch = {{std::string(LanguageModel::kTokens), tokens.first(tokens.size() - 1)},
                 {std::string(LanguageModel::kTargets), targets}};
  if (!row_starts_.empty()) batch.emplace(LanguageModel::kRowStarts, row_starts_);
  if (!lengths_.empty()) batch.emplace(LanguageModel::kSequenceLengths, lengths_);
  return engine_->Step(batch, kLearningRate);
}

}  // namespace weft::trainer
