#include "trainer/models/folder/model_config.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <initializer_list>
#include <limits>
#include <numbers>
#include <numeric>
#include <string>
#include <string_view>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft {
namespace {

using Activation = ModelConfig::Activation;
using Family = ModelConfig::Family;

// Bounds far above any real model, which keep counts of parameters and bytes within 64 bits.
constexpr int64_t kMaxVocabulary = int64_t{1} << 28;
constexpr int64_t kMaxWidth = int64_t{1} << 20;
constexpr int64_t kMaxCount = 4096;  // Of layers, of heads, and of a head's lanes.
constexpr int64_t kMaxPositions = std::numeric_limits<int32_t>::max();

// Reads the fields of one object. A wrong field gives its default and the first error is kept, so
// that a config reads as a plain list of fields.
class Fields {
 public:
  Fields(const Json& object, absl::Status& status, std::string prefix = "")
      : object_(object), status_(status), prefix_(std::move(prefix)) {}

  // Nothing if the field is absent or null.
  const Json* Get(std::string_view name) const {
    const Json* value = object_.Find(name);
    return value == nullptr || value->is_null() ? nullptr : value;
  }

  bool IsNull(std::string_view name) const {
    return object_.Find(name) != nullptr && Get(name) == nullptr;
  }

  // The fields of a member that is present.
  Fields Within(std::string_view name) const {
    if (Get(name)->object() == nullptr) Refuse(name, "expected an object");
    return {*Get(name), status_, absl::StrCat(prefix_, name, ".")};
  }

  void Refuse(std::string_view name, std::string_view why) const {
    const Json* value = object_.Find(name);
    status_.Update(InvalidArgument(
        prefix_, name, value == nullptr ? " is not set" : " = " + value->Brief(), ": ", why));
  }

  int64_t Integer(std::string_view name, int64_t fallback, int64_t low, int64_t high) const {
    if (Get(name) == nullptr) return fallback;
    const int64_t value = Get(name)->integer().value_or(low - 1);
    if (value >= low && value <= high) return value;
    Refuse(name, absl::StrCat("expected a whole number from ", low, " to ", high));
    return fallback;
  }

  int64_t Size(std::string_view name, int64_t fallback, int64_t high) const {
    return Integer(name, fallback, 1, high);
  }

  // Required if there is no fallback.
  double Positive(std::string_view name, std::optional<double> fallback = std::nullopt) const {
    const std::optional<double> value = Get(name) == nullptr ? fallback : Get(name)->number();
    if (value && *value > 0) return *value;
    Refuse(name, "expected a number above 0");
    return 1;
  }

  double Fraction(std::string_view name, double fallback) const {
    const double value = Get(name) == nullptr ? fallback : Get(name)->number().value_or(-1);
    if (value < 0 || value >= 1) Refuse(name, "expected a number at least 0 and below 1");
    return value;
  }

  // As in Python, null counts as false.
  bool Flag(std::string_view name, bool fallback) const {
    if (Get(name) == nullptr) return fallback && !IsNull(name);
    if (!Get(name)->boolean().has_value()) Refuse(name, "expected true or false");
    return Get(name)->boolean().value_or(fallback);
  }

  std::string_view Text(std::string_view name, std::string_view fallback) const {
    if (Get(name) == nullptr) return fallback;
    if (Get(name)->string() != nullptr) return *Get(name)->string();
    Refuse(name, "expected a string");
    return fallback;
  }

  // The first of two spellings that is present.
  std::string_view Either(std::string_view first, std::string_view second) const {
    return Get(first) != nullptr ? first : second;
  }

 private:
  const Json& object_;
  absl::Status& status_;
  std::string prefix_;
};

Activation ReadActivation(const Fields& fields, std::string_view name, std::string_view fallback) {
  constexpr auto kActivations = std::to_array<std::pair<std::string_view, Activation>>({
      {"gelu_new", Activation::kGeluTanh},
      {"gelu_pytorch_tanh", Activation::kGeluTanh},
      {"gelu_python_tanh", Activation::kGeluTanh},
      {"gelu_fast", Activation::kGeluTanh},
      {"gelu_accurate", Activation::kGeluTanh},
      {"gelu", Activation::kGeluExact},
      {"gelu_python", Activation::kGeluExact},
      {"relu", Activation::kRelu},
      {"silu", Activation::kSilu},
      {"swish", Activation::kSilu},
  });
  for (const auto& [spelling, activation] : kActivations) {
    if (spelling == fields.Text(name, fallback)) return activation;
  }
  fields.Refuse(name, "Weft supports gelu, gelu_new, gelu_pytorch_tanh, gelu_fast, relu and silu");
  return Activation::kSilu;
}

void ReadSpecialTokens(const Fields& fields, const Json& default_eos, ModelConfig& config) {
  const auto in_vocabulary = [&](int64_t token) { return token >= 0 && token < config.vocab_size; };
  const Json* eos = fields.Get("eos_token_id");
  if (eos == nullptr && !fields.IsNull("eos_token_id")) eos = &default_eos;
  if (eos != nullptr) {
    for (const Json& item : eos->array() != nullptr ? *eos->array() : Json::Array{*eos}) {
      if (!item.integer()) fields.Refuse("eos_token_id", "expected a token or a list of tokens");
      const int64_t token = item.integer().value_or(-1);
      if (in_vocabulary(token)) config.eos_tokens.push_back(static_cast<int32_t>(token));
    }
  }
  // PyTorch counts a negative padding index from the end.
  int64_t pad = fields.Integer("pad_token_id", kMaxVocabulary, -kMaxVocabulary, kMaxVocabulary);
  if (pad < 0) pad += config.vocab_size;
  if (in_vocabulary(pad)) config.pad_token = static_cast<int32_t>(pad);
}

// Slows the low frequencies by `factor`, keeps the high ones, and blends those between.
void ScaleAsLlama3(const Fields& fields, const Fields& rope, ModelConfig& config) {
  constexpr std::string_view kContext = "original_max_position_embeddings";
  const double context =
      fields.Positive(kContext, rope.Positive(kContext, static_cast<double>(config.max_positions)));
  const double factor = rope.Positive("factor");
  const double low = rope.Positive("low_freq_factor");
  const double high = rope.Positive("high_freq_factor");
  if (high < low) rope.Refuse("high_freq_factor", "must not be below low_freq_factor");
  for (double& frequency : config.rotary_inverse_frequencies) {
    const double turns = context * frequency / (2 * std::numbers::pi);
    if (turns >= high) continue;
    const double kept = turns <= low ? 0 : (turns - low) / (high - low);
    frequency *= kept + ((1 - kept) / factor);
  }
}

void ReadRotary(const Fields& fields, ModelConfig& config) {
  // As in `transformers`, a rope_scaling that holds anything replaces all of rope_parameters.
  const Json* scaling = fields.Get("rope_scaling");
  const bool is_scaled =
      scaling != nullptr && (scaling->object() == nullptr || !scaling->object()->empty());
  const std::string_view name = is_scaled ? "rope_scaling" : "rope_parameters";
  const bool is_nested = fields.Get(name) != nullptr;
  const Fields rope = is_nested ? fields.Within(name) : fields;
  for (const Fields* place : {&fields, &rope}) {
    if (place->Positive("partial_rotary_factor", 1) != 1) {
      place->Refuse("partial_rotary_factor", "Weft rotates all the lanes of a head");
    }
  }
  if (rope.Get("full_attention") != nullptr) {
    rope.Refuse("full_attention", "Weft does not support rotary settings by type of layer");
  }
  const double theta = rope.Positive("rope_theta", fields.Positive("rope_theta", 10000));
  for (int64_t lane = 0; lane < config.head_dim; lane += 2) {
    config.rotary_inverse_frequencies.push_back(
        std::pow(theta, -static_cast<double>(lane) / static_cast<double>(config.head_dim)));
  }
  const std::string_view type_field = rope.Either("rope_type", "type");
  const std::string_view type = is_nested ? rope.Text(type_field, "default") : "default";
  if (type == "linear") {
    const double factor = rope.Positive("factor");
    for (double& frequency : config.rotary_inverse_frequencies) frequency /= factor;
  } else if (type == "llama3") {
    ScaleAsLlama3(fields, rope, config);
  } else if (type != "default") {
    rope.Refuse(type_field, "Weft supports the rotary types default, linear and llama3");
  }
  const auto fits_float = [](double frequency) {
    return frequency <= std::numeric_limits<float>::max();
  };
  if (!std::ranges::all_of(config.rotary_inverse_frequencies, fits_float))
    fields.Refuse(is_nested ? name : "rope_theta", "the rotary frequencies overflow");
}

ModelConfig ReadGpt2(const Fields& fields) {
  ModelConfig config{.family = Family::kGpt2};
  const std::string_view heads_field = fields.Either("num_attention_heads", "n_head");
  config.vocab_size = fields.Size("vocab_size", 50257, kMaxVocabulary);
  config.width = fields.Size(fields.Either("hidden_size", "n_embd"), 768, kMaxWidth);
  config.layers = fields.Size(fields.Either("num_hidden_layers", "n_layer"), 12, kMaxCount);
  config.heads = config.kv_heads = fields.Size(heads_field, 12, kMaxCount);
  config.head_dim = config.width / config.heads;
  if (config.width % config.heads != 0) {
    fields.Refuse(heads_field,
                  absl::StrCat(config.heads, " heads must divide the width, ", config.width));
  }
  config.mlp_width = fields.Size("n_inner", 4 * config.width, 4 * kMaxWidth);
  config.max_positions =
      fields.Size(fields.Either("max_position_embeddings", "n_positions"), 1024, kMaxPositions);
  config.norm_eps = fields.Fraction("layer_norm_epsilon", 1e-5);
  config.activation = ReadActivation(fields, "activation_function", "gelu_new");
  config.tied_embeddings = fields.Flag("tie_word_embeddings", true);
  config.qkv_bias = config.attention_output_bias = config.mlp_bias = true;
  config.embedding_dropout = fields.Fraction("embd_pdrop", 0.1);
  config.attention_dropout = fields.Fraction("attn_pdrop", 0.1);
  config.residual_dropout = fields.Fraction("resid_pdrop", 0.1);
  config.scale_attn_weights = fields.Flag("scale_attn_weights", true);
  config.scale_attn_by_inverse_layer_idx = fields.Flag("scale_attn_by_inverse_layer_idx", false);
  ReadSpecialTokens(fields, 50256, config);
  return config;
}

// What Llama and Qwen2 share. `config` comes with the family's default sizes.
ModelConfig ReadRotaryModel(const Fields& fields, ModelConfig config) {
  config.vocab_size = fields.Size("vocab_size", config.vocab_size, kMaxVocabulary);
  config.width = fields.Size("hidden_size", 4096, kMaxWidth);
  config.layers = fields.Size("num_hidden_layers", 32, kMaxCount);
  config.heads = fields.Size("num_attention_heads", 32, kMaxCount);
  if (config.kv_heads == 0 || fields.IsNull("num_key_value_heads")) config.kv_heads = config.heads;
  config.kv_heads = fields.Size("num_key_value_heads", config.kv_heads, kMaxCount);
  if (config.heads % config.kv_heads != 0) {
    fields.Refuse("num_key_value_heads",
                  absl::StrCat(config.kv_heads, " key heads must divide the ", config.heads,
                               " attention heads"));
  }
  if (config.family == Family::kLlama && fields.Get("head_dim") == nullptr &&
      config.width % config.heads != 0) {
    fields.Refuse("num_attention_heads",
                  absl::StrCat(config.heads, " heads must divide the width, ", config.width));
  }
  config.head_dim = fields.Size("head_dim", config.width / config.heads, kMaxCount);
  if (config.head_dim == 0 || config.head_dim % 2 != 0) {
    fields.Refuse("head_dim", absl::StrCat("rotation needs a positive, even number of lanes in a "
                                           "head, not ",
                                           config.head_dim));
  }
  config.mlp_width = fields.Size("intermediate_size", config.mlp_width, 4 * kMaxWidth);
  config.max_positions =
      fields.Size("max_position_embeddings", config.max_positions, kMaxPositions);
  config.norm_eps = fields.Fraction("rms_norm_eps", 1e-6);
  config.activation = ReadActivation(fields, "hidden_act", "silu");
  config.tied_embeddings = fields.Flag("tie_word_embeddings", false);
  config.attention_dropout = fields.Fraction("attention_dropout", 0);
  ReadRotary(fields, config);
  return config;
}

ModelConfig ReadLlama(const Fields& fields) {
  ModelConfig config = ReadRotaryModel(
      fields,
      {.family = Family::kLlama, .vocab_size = 32000, .mlp_width = 11008, .max_positions = 2048});
  config.qkv_bias = config.attention_output_bias = fields.Flag("attention_bias", false);
  config.mlp_bias = fields.Flag("mlp_bias", false);
  ReadSpecialTokens(fields, 2, config);
  return config;
}

// Most Qwen2 configs name a window that no layer uses.
void RefuseSlidingWindows(const Fields& fields, int64_t layers) {
  constexpr std::string_view kWhy = "Weft supports only full attention, not sliding windows";
  if (const Json* types = fields.Get("layer_types")) {
    const auto is_full = [](const Json& type) {
      return type.string() != nullptr && *type.string() == "full_attention";
    };
    if (types->array() == nullptr || !std::ranges::all_of(*types->array(), is_full)) {
      fields.Refuse("layer_types", kWhy);
    }
  } else if (fields.Flag("use_sliding_window", false) && !fields.IsNull("sliding_window") &&
             fields.Integer("max_window_layers", 28, 0, kMaxPositions) < layers) {
    fields.Refuse("use_sliding_window", kWhy);
  }
}

ModelConfig ReadQwen2(const Fields& fields) {
  ModelConfig config = ReadRotaryModel(fields, {.family = Family::kQwen2,
                                                .vocab_size = 151936,
                                                .kv_heads = 32,
                                                .mlp_width = 22016,
                                                .max_positions = 32768});
  config.qkv_bias = true;
  RefuseSlidingWindows(fields, config.layers);
  ReadSpecialTokens(fields, Json::Array(), config);
  return config;
}

void RefuseOtherArithmetic(const Fields& fields) {
  for (const char* name : {"add_cross_attention", "is_encoder_decoder"}) {
    if (fields.Flag(name, false)) fields.Refuse(name, "Weft does not support cross attention");
  }
  if (!fields.Flag("is_causal", true)) fields.Refuse("is_causal", "Weft's attention is causal");
  if (fields.Get("quantization_config") != nullptr) {
    fields.Refuse("quantization_config", "Weft does not support quantized models");
  }
  for (const char* name : {"pruned_heads", "per_layer_config"}) {
    const Json* value = fields.Get(name);
    if (value != nullptr && (value->object() == nullptr || !value->object()->empty())) {
      fields.Refuse(name, "Weft does not support layers that differ from each other");
    }
  }
}

}  // namespace

absl::StatusOr<ModelConfig> ParseModelConfig(const Json& json) {
  absl::Status status;
  const Fields fields(json, status);
  const std::string_view type = fields.Text("model_type", "");
  ModelConfig config;
  if (type == "gpt2") {
    config = ReadGpt2(fields);
  } else if (type == "llama") {
    config = ReadLlama(fields);
  } else if (type == "qwen2") {
    config = ReadQwen2(fields);
  } else {
    fields.Refuse("model_type", "Weft supports gpt2, llama and qwen2");
  }
  config.initializer_range = fields.Positive("initializer_range", 0.02);
  RefuseOtherArithmetic(fields);
  WEFT_RETURN_IF_ERROR(status);
  return config;
}

Json Fingerprint(const ModelConfig& config) {
  constexpr std::array kFamilies = {"gpt2", "llama", "qwen2"};
  constexpr std::array kActivations = {"gelu_new", "gelu", "relu", "silu"};
  Json fields = Json::Object{{"model_type", kFamilies[static_cast<int>(config.family)]},
                             {"vocab_size", config.vocab_size},
                             {"width", config.width},
                             {"layers", config.layers},
                             {"heads", config.heads},
                             {"key_heads", config.kv_heads},
                             {"head_dim", config.head_dim},
                             {"mlp_width", config.mlp_width},
                             {"norm_eps", config.norm_eps},
                             {"activation", kActivations[static_cast<int>(config.activation)]},
                             {"tied_embeddings", config.tied_embeddings},
                             {"qkv_bias", config.qkv_bias},
                             {"attention_output_bias", config.attention_output_bias},
                             {"mlp_bias", config.mlp_bias},
                             {"attention_dropout", config.attention_dropout}};
  if (config.family == Family::kGpt2) {
    fields.Set("positions", config.max_positions);
    fields.Set("embedding_dropout", config.embedding_dropout);
    fields.Set("residual_dropout", config.residual_dropout);
    fields.Set("scale_attn_weights", config.scale_attn_weights);
    fields.Set("scale_attn_by_inverse_layer_idx", config.scale_attn_by_inverse_layer_idx);
    return fields;
  }
  // Rounded, since the last bits of a power depend on the machine's library.
  const std::vector<double>& rotary = config.rotary_inverse_frequencies;
  fields.Set("rotary_frequencies",
             absl::StrFormat("%.8g to %.8g, sum %.8g", rotary.front(), rotary.back(),
                             std::accumulate(rotary.begin(), rotary.end(), 0.0)));
  fields.Set("pad_token", config.pad_token.value_or(-1));
  return fields;
}

}  // namespace weft
