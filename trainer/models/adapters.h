// Gives a model LoRA adapters, which are new or come from a PEFT folder.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/passes/lora.h"
#include "trainer/config/run_config.h"
#include "trainer/engine/initializers.h"
#include "trainer/io/safetensors.h"
#include "trainer/models/folder/adapter_config.h"
#include "trainer/models/model.h"
#include "trainer/models/module_names.h"

namespace weft::trainer {

// What LoRA has added to a model.
struct Adaptation {
  AdapterConfig config;  // Its targets name just the weights that have adapters.
  std::vector<Adapter> adapters;
  // What is trained, and what an adapter's folder holds: each A and B, and the weights of
  // also_train.
  WeightNameSet own_weights;
  // The file that those start from. Empty: they are new, or the base's.
  std::string file;
};

// Each of these adds to the model's graph and to its `weights`. As in PEFT, a head that is tied to
// the embedding becomes a weight of its own if either of the two is adapted or trained.

// By the [lora] section. Nothing if that is off.
absl::StatusOr<std::optional<Adaptation>> AdaptAsConfigured(const RunConfig& config, Model& model);
// By the settings in an adapter's folder, and without dropout. Reads no weights.
absl::StatusOr<Adaptation> AdaptForInference(const std::string& folder, Model& model);

// Gives every weight of the adapted model, and asks `base` for those that the adapter lacks. Fails
// unless the adapter's file fits the model. The model must outlive the result.
absl::StatusOr<Initializer> AdaptedInitializer(const Model& model, const Adaptation& adaptation,
                                               Initializer base, uint64_t seed);

}  // namespace weft::trainer
