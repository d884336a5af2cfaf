// What the model families share: declaring weights, attention and activations.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "autograd/ir/builder.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/marks.h"
#include "trainer/models/transformer.h"

namespace weft {

struct Positions {
  Tensor in_sequence;  // i32[T]
  Tensor row_starts;   // i32[B, T], if rows are packed: the first position that each token sees.
};

class Decoder {
 public:
  // With `cache_length`, attention reads and updates caches of that many positions.
  Decoder(const ModelConfig& config, const ModelLayout& layout, LanguageModel& model,
          std::optional<int64_t> cache_length)
      : config_(config),
        marks_(config, layout),
        model_(model),
        builder_(model.graph.get()),
        cache_length_(cache_length) {
    model.graph->set_mesh(marks_.mesh());
  }

  const ModelConfig& config() const { return config_; }
  const Marks& marks() const { return marks_; }
  Builder& builder() { return builder_; }

  // A weight that Hugging Face stores as [rows, columns], each here given as its factors.
  Tensor Matrix(const std::string& name, ShapeView rows, ShapeView columns, double stddev,
                std::optional<int64_t> zero_row = std::nullopt);
  // One that it stores with one axis.
  Tensor Vector(const std::string& name, ShapeView factors, float initial);

  // The embedding or the head: a row for each token, split over tp.
  Tensor Vocabulary(const std::string& name, std::optional<int64_t> zero_row = std::nullopt);
  Tensor Embed(Tensor vocabulary, Tensor tokens) const;

  // On q[B, T, Hk, G, D], and k and v[B, T, Hk, D].
  Tensor Attend(int64_t layer, Tensor q, Tensor k, Tensor v, const Positions& positions);
  Tensor Activate(Tensor x) const;
  // The logits, through `embedding` itself if the model ties the two.
  Tensor Head(Tensor x, Tensor embedding);

 private:
  Tensor Cached(const std::string& name, Tensor newest, Tensor position);

  const ModelConfig& config_;
  Marks marks_;
  LanguageModel& model_;
  Builder builder_;
  std::optional<int64_t> cache_length_;
};

// From tokens[B, T] to logits[B, T, vocabulary].
Tensor Gpt2(Decoder& decoder, Tensor tokens, const Positions& positions);
// Qwen2 is Llama with biases.
Tensor Llama(Decoder& decoder, Tensor tokens, const Positions& positions);

}  // namespace weft
