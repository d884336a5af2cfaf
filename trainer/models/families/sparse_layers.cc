#include "trainer/models/families/sparse_layers.h"

#include "absl/strings/str_cat.h"

namespace weft::trainer {
namespace {

// `transformers` takes either spelling in each family.
int64_t ReadExpertCount(const ConfigFields& fields, int64_t fallback) {
  const int64_t experts =
      fields.Size(fields.Either("num_experts", "num_local_experts"), fallback, kMaxCount);
  if (fields.Size("num_local_experts", experts, kMaxCount) != experts)
    fields.Refuse("num_local_experts", absl::StrCat("num_experts says ", experts));
  return experts;
}

double ReadBalanceWeight(const ConfigFields& fields, double fallback) {
  const Json* given = fields.Get("router_aux_loss_coef");
  const double weight = given == nullptr ? fallback : given->number().value_or(-1);
  if (weight < 0) fields.Refuse("router_aux_loss_coef", "expected a number at least 0");
  return weight;
}

}  // namespace

void ReadSparseLayers(const ConfigFields& fields, const SparseLayers& sparse, ModelConfig& config) {
  const int64_t experts = ReadExpertCount(fields, sparse.default_experts);
  const int64_t picks =
      fields.Size("num_experts_per_tok", sparse.default_experts_per_token, kMaxCount);
  if (picks > experts) {
    fields.Refuse("num_experts_per_tok",
                  absl::StrCat("a token cannot pick ", picks, " of ", experts, " experts"));
  }
  for (int64_t i = 0; i < std::ssize(config.layers); ++i) {
    if (sparse.is_sparse && !sparse.is_sparse(i)) continue;
    LayerSpec& layer = config.layers[i];
    if (layer.activation != Activation::kSilu)
      fields.Refuse("hidden_act", "Weft supports only silu in experts");
    layer.mlp_width = sparse.expert_width;
    layer.experts = experts;
    layer.experts_per_token = picks;
    layer.normalizes_picks = sparse.normalizes_picks;
  }
  config.balance_weight = ReadBalanceWeight(fields, sparse.default_balance_weight);
  config.names.router = "mlp.gate";
  config.names.experts = "mlp.experts";
  config.names.expert_gate = "gate_proj";
  config.names.expert_up = "up_proj";
  config.names.expert_down = "down_proj";
}

}  // namespace weft::trainer
