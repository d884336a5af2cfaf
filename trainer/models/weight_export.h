// Writes a model's weights as a Hugging Face folder, and its adapter as a PEFT folder. Both hold
// only a few rows of a weight at a time.
#pragma once

#include <optional>

#include "absl/status/status.h"
#include "trainer/config/run_config.h"
#include "trainer/engine/initializers.h"
#include "trainer/models/adapters.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/model.h"

namespace weft::trainer {

// For `ExportTarget::dtype`.
std::optional<StoredType> StoredTypeFor(RunConfig::Output::Dtype dtype);

struct WeightExport {
  const Model& model;
  const std::optional<Adaptation>& lora;
  // Those of the base model. With LoRA they also hold the adapter's config.
  const ModelFiles& files;
  // Gives the trained weights. Where that takes all processes, each makes the calls below, and asks
  // for the same windows in the same order. Only one of them `writes`.
  Initializer values;
  bool writes = true;

  // With any adapters merged into their weights.
  absl::Status WriteModel(const ExportTarget& target) const;
  // Always in float32. The tokenizer goes with it.
  absl::Status WriteAdapter(const std::string& path, int64_t step) const;
};

}  // namespace weft::trainer
