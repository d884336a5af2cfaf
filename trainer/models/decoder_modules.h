// The decoder's parts that have weights: products, norms and tables. Each call declares its weights
// under their names in `transformers`, and marks them for tp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "absl/strings/str_cat.h"
#include "autograd/ir/builder.h"
#include "autograd/ops/experts.h"
#include "trainer/models/folder/model_config.h"
#include "trainer/models/marks.h"
#include "trainer/models/model.h"

namespace weft::trainer {

class Modules {
 public:
  // The config and the model must outlive it.
  Modules(const ModelConfig& config, const ModelLayout& layout, Model& model);

  const ModelConfig& config() const { return config_; }
  const Marks& marks() const { return marks_; }
  Builder& builder() { return builder_; }

  // The embedding or the head: a row for each token, split over tp.
  Tensor Vocabulary(const std::string& module, std::optional<int64_t> zero_row = std::nullopt);
  // Normalises the last axis of `x`.
  Tensor Norm(const std::string& module, Tensor x);
  // What a norm over axes of these sizes multiplies by.
  Tensor NormScale(const std::string& module, ShapeView factors);

  // A weight that is stored as [rows, columns]. Each of the two is given here as its factors.
  Tensor Matrix(const std::string& module, ShapeView rows, ShapeView columns, WeightInfo info);
  // A matrix for each of a layer's experts, as one weight [experts, rows, columns].
  Tensor StackOfExperts(const std::string& module, const Shape& shape);
  // A weight that is stored with one axis.
  Tensor Vector(const std::string& name, ShapeView factors, float initial);

 private:
  const ModelConfig& config_;
  Marks marks_;
  Model& model_;
  Builder builder_;
};

// The modules of one layer. Their names are given without the layer's.
class LayerModules {
 public:
  LayerModules(Modules& all, size_t index) : all_(all), index_(index) {}

  size_t index() const { return index_; }
  const ModelConfig& config() const { return all_.config(); }
  const LayerSpec& spec() const { return config().layers[index_]; }
  const WeightNames& names() const { return config().names; }
  const Marks& marks() const { return all_.marks(); }

  // A block's first product, from the width to `out`. It is column-parallel: tp divides the axes of
  // `out`, from `first_cut` on, by `cuts`.
  Tensor Expand(const std::string& module, Tensor x, ShapeView out, bool bias, const Cuts& cuts,
                int first_cut = 0) const;
  // A block's last product, from `in` back to the width. It is row-parallel: each of the tp ranks
  // in `cuts` makes one term of the result.
  Tensor Contract(const std::string& module, Tensor x, ShapeView in, bool bias,
                  const Cuts& cuts) const;

  // The router's score for each expert. It is float32 even in a bfloat16 run, where rounding would
  // make ties.
  Tensor RouterLogits(Tensor x) const;
  ExpertWeights ExpertMatrices() const;

  Tensor Norm(const std::string& module, Tensor x) const { return all_.Norm(FullName(module), x); }
  Tensor NormScale(const std::string& module, ShapeView factors) const {
    return all_.NormScale(FullName(module), factors);
  }

 private:
  std::string FullName(std::string_view module) const {
    return absl::StrCat(names().layers, ".", index_, ".", module);
  }

  Tensor HiddenMatrix(const std::string& module, ShapeView in, ShapeView out, double stddev) const;
  Tensor Transformed(Tensor weight) const;
  Tensor Times(Tensor x, Tensor weight, int64_t axes) const;

  Modules& all_;
  size_t index_;
};

}  // namespace weft::trainer
