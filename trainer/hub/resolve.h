// Turns a model's name, which is a folder or a name on the Hugging Face hub, into a local folder.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/hub/settings.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_folder.h"

namespace weft::trainer {

enum class ModelParts : uint8_t {
  kAllButWeights,   // The config, tokenizer, chat template and generation settings.
  kAll,             // No weights are downloaded unless the model is of a built-in family.
  kAllOfAnyFamily,  // For a program, which brings its own graph.
};

// A path that exists, taken relative to `base`, always wins. Otherwise "gpt2", "org/name" or
// "org/name@revision" gives a snapshot in the Hugging Face cache, after downloading whichever of
// the `wanted` parts it lacks. If the hub cannot be reached, a cached copy that has those parts is
// used. Any number of threads and processes may call this at once.
absl::StatusOr<std::string> ResolveModel(
    std::string_view name_or_path, ModelParts wanted, std::string_view base = UserFolder(),
    const HubSettings& settings = HubSettings::FromEnvironment());

// ResolveModel, then ModelFolder::Open.
absl::StatusOr<ModelFolder> OpenModel(std::string_view name_or_path, ModelParts wanted,
                                      std::string_view base = UserFolder());

}  // namespace weft::trainer
