// Reads the settings of rotary positions, in any of the ways that `transformers` has spelled them.
#pragma once

#include <cstdint>
#include <optional>

#include "trainer/models/folder/family.h"

namespace weft::trainer {

// How a family's class in `transformers` reads them.
struct RotationDefaults {
  double theta = 10000;
  // If set, original_max_position_embeddings counts only at the config's top level.
  std::optional<double> original_positions;
  bool may_be_partial = false;    // It honours partial_rotary_factor.
  bool yarn_is_longrope = false;  // As in Phi-3's first configs.
};

// From `rope_parameters`, or from `rope_scaling` and the fields beside it. Of `config` it needs
// `head_dim` and `max_positions`.
Rotation ReadRotation(const ConfigFields& fields, const ModelConfig& config,
                      const RotationDefaults& defaults);

// From one object in the form of `rope_parameters`, and nothing outside it.
Rotation ReadRopeParameters(const ConfigFields& rope, const ModelConfig& config,
                            const RotationDefaults& defaults);

}  // namespace weft::trainer
