#include "trainer/models/sampler.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "trainer/engine/engine.h"
#include "trainer/models/adapters.h"
#include "trainer/models/decoder.h"
#include "trainer/models/weights.h"

namespace weft::trainer {
namespace {

absl::StatusOr<std::vector<float>> NextLogits(Engine& engine, std::span<const int32_t> text,
                                              int32_t position) {
  const std::array tokens = {text[position]};
  const std::array positions = {position};
  const std::array length = {static_cast<int32_t>(text.size())};
  WEFT_ASSIGN_OR_RETURN(StepResult result,
                        engine.Step({{std::string(LanguageModel::kTokens), tokens},
                                     {std::string(LanguageModel::kPosition), positions},
                                     {std::string(LanguageModel::kLength), length}}));
  return std::move(result.outputs.begin()->second.floats);
}

absl::Status CheckPrompt(const ModelFolder& folder, std::span<const int32_t> prompt) {
  if (!folder.has_weights())
    return InvalidArgument(folder.path(), ": there are no weights to sample from");
  if (prompt.empty()) return InvalidArgument("the prompt is empty");
  for (size_t i = 0; i < prompt.size(); ++i) {
    if (prompt[i] >= 0 && prompt[i] < folder.config().vocab_size) continue;
    return InvalidArgument("token ", i + 1, " of the prompt is ", prompt[i],
                           ", outside the vocabulary of ", folder.config().vocab_size, " in ",
                           folder.path());
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<int32_t> PickToken(std::span<const float> logits, const SamplingOptions& options,
                                  double uniform) {
  if (std::ranges::any_of(logits, [](float x) { return std::isnan(x); }) ||
      !std::isfinite(std::ranges::max(logits))) {
    return InvalidArgument("the model's logits are not finite");
  }
  std::vector<int32_t> tokens(logits.size());
  std::iota(tokens.begin(), tokens.end(), 0);
  const auto likelier = [&](int32_t a, int32_t b) {
    return logits[a] != logits[b] ? logits[a] > logits[b] : a < b;
  };
  if (options.temperature == 0) return std::ranges::min(tokens, likelier);
  if (options.top_k > 0 && options.top_k < std::ssize(tokens)) {
    std::ranges::nth_element(tokens, tokens.begin() + options.top_k, likelier);
    tokens.resize(options.top_k);
  }
  std::ranges::sort(tokens, likelier);
  std::vector<double> cumulative;
  double total = 0;
  for (const int32_t token : tokens) {
    total += std::exp((logits[token] - logits[tokens[0]]) / options.temperature);
    cumulative.push_back(total);
  }
  total = *std::ranges::lower_bound(cumulative, options.top_p * total);
  return tokens[std::ranges::lower_bound(cumulative, uniform * total) - cumulative.begin()];
}

absl::Status Sample(const ModelFolder& folder, std::vector<int32_t> prompt,
                    const SamplingOptions& options, absl::FunctionRef<void(int32_t)> emit) {
  WEFT_RETURN_IF_ERROR(CheckPrompt(folder, prompt));
  const ModelConfig& config = folder.config();
  const int64_t context =
      std::min(config.max_positions,
               std::ssize(prompt) + std::min(options.max_tokens, config.max_positions));
  WEFT_ASSIGN_OR_RETURN(LanguageModel model, BuildDecodingModel(config, context));
  EngineOptions engine_options = {.training = std::nullopt,
                                  .step_outputs = {std::string(LanguageModel::kLogits)},
                                  .device = options.device};
  WEFT_ASSIGN_OR_RETURN(engine_options.initializer, WeightInitializer(model, folder, 0));
  if (!options.adapter.empty()) {
    NoteHowStored(folder, /*random=*/false, model);
    WEFT_ASSIGN_OR_RETURN(const Adaptation lora, AdaptForInference(options.adapter, model));
    WEFT_ASSIGN_OR_RETURN(engine_options.initializer,
                          AdaptedInitializer(model, lora, engine_options.initializer, 0));
  }
  WEFT_ASSIGN_OR_RETURN(const auto engine, Engine::Create(*model.graph, engine_options));

  const auto ends_text = [&](int32_t token) {
    return std::ranges::count(config.eos_tokens, token) > 0 ||
           std::ranges::count(options.end_tokens, token) > 0;
  };
  const RandomStream random(options.seed, 0, StableHash("sample"));
  std::vector<int32_t> text = std::move(prompt);
  int32_t cached = 0;
  for (int64_t made = 0; made < options.max_tokens; ++made) {
    if (std::ssize(text) > context) {
      text.erase(text.begin(), text.end() - (made == 0 ? context : (context + 1) / 2));
      cached = 0;
    }
    if (CacheIsStaleAt(config, std::ssize(text))) cached = 0;
    std::vector<float> logits;
    for (; cached < std::ssize(text); ++cached) {
      WEFT_ASSIGN_OR_RETURN(logits, NextLogits(*engine, text, cached));
    }
    for (int32_t token = options.first_unused_token; token < std::ssize(logits); ++token) {
      if (!ends_text(token)) logits[token] = -std::numeric_limits<float>::infinity();
    }
    WEFT_ASSIGN_OR_RETURN(text.emplace_back(),
                          PickToken(logits, options, UnitUniform(random[made])));
    if (ends_text(text.back())) break;
    emit(text.back());
    if (options.has_ended()) break;
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
