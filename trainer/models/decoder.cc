#include "trainer/models/decoder.h"

#include <algorithm>
#include <string>

#include "absl/functional/function_ref.h"
#include "autograd/base/status.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/ops.h"
#include "trainer/models/decoder_attention.h"
#include "trainer/models/decoder_experts.h"
#include "trainer/models/decoder_mlp.h"
#include "trainer/models/decoder_modules.h"

namespace weft::trainer {
namespace {

Tensor Embed(Modules& modules, Tensor words, Tensor tokens, const Positions& positions) {
  const ModelConfig& config = modules.config();
  const Marks& marks = modules.marks();
  Tensor x = marks.Residual(marks.BlockOutput(Embedding(words, tokens), marks.units()));
  if (config.pad_token) {
    const Tensor is_padding = Unsqueeze(Equal(tokens, ScalarLike(tokens, *config.pad_token)), -1);
    x = Where(is_padding, StopGradient(x), x);
  }
  if (config.embedding_scale != 1) x = x * config.embedding_scale;
  if (config.learned_positions) {
    const Tensor table = modules.Matrix(config.names.positions, {config.max_positions},
                                        {config.width}, {.stddev = config.initializer_range});
    x = x + Embedding(table, positions.row_starts ? positions.of_tokens - positions.row_starts
                                                  : positions.of_tokens);
  }
  return Dropout(x, config.embedding_dropout);
}

// Adds a block to the residual stream `x`, with the norms that the layer has around it.
Tensor AddBlock(const LayerModules& layer, Tensor x, const std::string& norm_before,
                absl::FunctionRef<Tensor(Tensor)> block, const std::string& norm_after) {
  const LayerSpec& spec = layer.spec();
  Tensor y = block(spec.norm_before_blocks ? layer.Norm(norm_before, x) : x);
  if (spec.norm_after_blocks) y = layer.Norm(norm_after, layer.marks().Residual(y));
  return x + Dropout(y, spec.residual_dropout);
}

// From tokens[B, T] to logits[B, T, vocabulary].
Tensor Logits(Modules& modules, Tensor tokens, const Positions& positions, ExpertBlocks& experts) {
  const ModelConfig& config = modules.config();
  const Marks& marks = modules.marks();
  const WeightNames& names = config.names;
  const Tensor words = modules.Vocabulary(names.embedding, config.pad_token);
  Tensor x = Embed(modules, words, tokens, positions);
  const AttentionBlocks attention(config, positions);
  for (size_t i = 0; i < config.layers.size(); ++i) {
    const LayerModules layer(modules, i);
    const auto attend = [&](Tensor input) {
      return attention.Apply(layer, marks.BlockInput(input));
    };
    const auto mlp = [&](Tensor input) {
      return layer.spec().experts > 0 ? experts.Apply(layer, input)
                                      : MlpBlock(layer, marks.BlockInput(input));
    };
    x = AddBlock(layer, x, names.attention_norm, attend, names.attention_output_norm);
    x = AddBlock(layer, x, names.mlp_norm, mlp, names.mlp_output_norm);
  }
  x = modules.Norm(names.final_norm, x);
  const Tensor head = config.tied_embeddings ? words : modules.Vocabulary(names.head);
  const Tensor logits = Product(marks.BlockInput(x), head, {.transpose_b = true});
  const double cap = config.logit_soft_cap;
  return cap == 0 ? logits : Tanh(logits / cap) * cap;
}

}  // namespace

absl::StatusOr<LanguageModel> BuildTrainingModel(const ModelConfig& config, int64_t batch,
                                                 int64_t seq_len, const ModelLayout& layout,
                                                 bool packed) {
  if (config.learned_positions && seq_len > config.max_positions) {
    return InvalidArgument("train.seq_len is ", seq_len, ", but the model has only ",
                           config.max_positions, " positions (n_positions)");
  }
  LanguageModel model = {{std::make_unique<Graph>()}};
  Modules modules(config, layout, model);
  WEFT_RETURN_IF_ERROR(model.graph->mesh().Validate());
  Builder& builder = modules.builder();
  const auto input = [&](std::string_view name, const Shape& shape) {
    return modules.marks().Batch(builder.Input(std::string(name), I32(shape)));
  };
  const Tensor tokens = input(LanguageModel::kTokens, {batch, seq_len});
  const Tensor targets = input(LanguageModel::kTargets, {batch, seq_len});
  const Tensor row_starts = packed ? input(LanguageModel::kRowStarts, {batch, seq_len}) : Tensor();
  const bool is_sparse = CountExperts(config) > 0;
  ExpertBlocks experts(is_sparse ? input(LanguageModel::kSequenceLengths, {batch}) : Tensor());
  const Tensor logits =
      Logits(modules, tokens, {Iota(builder, seq_len), seq_len, row_starts}, experts);
  const Tensor loss = CrossEntropy(logits, targets);
  builder.Output(std::string(Model::kLoss), loss);
  if (is_sparse) {
    model.balance_weight = config.balance_weight;
    const Tensor balance = experts.BalanceLoss();
    builder.Output(std::string(Model::kBalanceLoss), balance);
    builder.Output(std::string(Model::kExpertLoad), experts.Load());
    if (model.objective() == Model::kObjective)
      builder.Output(std::string(Model::kObjective), loss + balance * config.balance_weight);
  }
  WEFT_RETURN_IF_ERROR(builder.status());
  return model;
}

absl::StatusOr<LanguageModel> BuildDecodingModel(const ModelConfig& config, int64_t context) {
  ModelConfig without_dropout = config;
  without_dropout.embedding_dropout = 0;
  for (LayerSpec& layer : without_dropout.layers)
    layer.attention_dropout = layer.residual_dropout = 0;
  LanguageModel model = {{std::make_unique<Graph>()}};
  Modules modules(without_dropout, {}, model);
  Builder& builder = modules.builder();
  const Tensor token = builder.Input(std::string(LanguageModel::kTokens), I32({1, 1}));
  const Positions positions = {
      .of_tokens = builder.Input(std::string(LanguageModel::kPosition), I32({1})),
      .limit = context,
      .text_length = builder.Input(std::string(LanguageModel::kLength), I32({1}))};
  ExpertBlocks experts;
  builder.Output(std::string(LanguageModel::kLogits), Logits(modules, token, positions, experts));
  WEFT_RETURN_IF_ERROR(builder.status());
  return model;
}

bool CacheIsStaleAt(const ModelConfig& config, int64_t length) {
  return std::ranges::any_of(config.rotations, [&](const Rotation& rotation) {
    return rotation.long_text && length == rotation.long_text->above + 1;
  });
}

}  // namespace weft::trainer
