// Chooses weights by the names of their modules, as PEFT does. The module of
// "model.layers.0.mlp.up_proj.weight" is "model.layers.0.mlp.up_proj". A head that is tied to the
// embedding is a module of its own.
#pragma once

#include <set>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/models/model.h"

namespace weft::trainer {

using WeightNameSet = std::set<std::string, std::less<>>;

// What to do about a pattern that matches nothing. PEFT ignores it, so its folders have some.
enum class Unmatched : uint8_t { kRefuse, kIgnore };

// As `target_modules`. A pattern is the last parts of a module's name, a regular expression for the
// whole name, or "all-linear": every matrix but the embeddings and the head.
absl::StatusOr<WeightNameSet> MatchTargets(const Model& model,
                                           std::span<const std::string> patterns,
                                           Unmatched unmatched);

// As `modules_to_save`: all the weights within the modules whose names end with one of `modules`.
absl::StatusOr<WeightNameSet> WeightsWithin(const Model& model,
                                            std::span<const std::string> modules,
                                            Unmatched unmatched);

// A short list of patterns that matches just `targets`, without regular expressions.
std::vector<std::string> PatternsFor(const Model& model, const WeightNameSet& targets);

}  // namespace weft::trainer
