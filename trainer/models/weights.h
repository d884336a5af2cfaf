// A model's weights: reading them from a Hugging Face folder, and choosing among them.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/gradient/optimizer.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/peers.h"
#include "trainer/engine/options.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/model.h"

namespace weft::trainer {

// A weight as its files have it. That is one tensor, except for a stack of experts: the stack
// "mlp.experts.up_proj.weight" is stored as "mlp.experts.0.up_proj.weight" and so on.
std::vector<NamedShape> StoredTensorsOf(const std::string& name, const WeightInfo& info);

// Those that its source has, as Hugging Face names and shapes them.
std::vector<NamedShape> StoredTensors(const Model& model);

// The type of most of their elements.
StoredType CommonestType(std::span<const NamedShape> tensors);

// Sets the weights' `tied_head`, and their `stored_type` unless they will start at random.
void NoteHowStored(const ModelFolder& folder, bool random, Model& model);

// Reads the folder's weights, after checking that all are there, or draws them from `seed` if it
// has none. The model and the folder must outlive the result.
absl::StatusOr<Initializer> WeightInitializer(const Model& model, const ModelFolder& folder,
                                              uint64_t seed);

// Tells two folders' weights for `model` apart without reading all of them. Runs store it.
absl::StatusOr<std::string> FingerprintWeights(const Model& model, const ModelFolder& folder);

// A checksum of every value of the StoredTensors. All processes call it, and divide the reading.
absl::StatusOr<std::string> ChecksumWeights(const Model& model, const Initializer& values,
                                            const Peers& peers);

// The parameters that any of `globs` matches. One that matches none is an error, and so is
// matching only some of a layer's experts.
absl::StatusOr<ParameterFilter> MatchWeights(const Model& model,
                                             std::span<const std::string> globs);

// The weights that are stored with two or more axes. The model must outlive the result.
ParameterFilter Matrices(const Model& model);

// For `EngineOptions::frozen_storage`, by the types that the weights are stored in. `start` is the
// checkpoint that the run starts from, if any, and decides for the weights that it holds.
std::function<FrozenStorage(const Value&)> FrozenStorageOf(const Model& model,
                                                           const Manifest& start = {});

}  // namespace weft::trainer
