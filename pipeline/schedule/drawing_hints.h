// Facts about a simulation that both the text and the SVG drawing need.
#pragma once

#include <array>
#include <string_view>
#include <vector>

#include "pipeline/schedule/simulate.h"

namespace weft::pipeline {

// Indexed by ActionKind.
inline constexpr std::array<std::string_view, 4> kActionNames = {"forward", "input backward",
                                                                 "weight backward", "backward"};

struct DrawingHints {
  explicit DrawingHints(const Simulation& simulation);

  // A rank's stages alternate between two shades, so that neighbouring chunks can be told apart.
  std::vector<bool> is_second_shade;  // By stage.
  bool has_chunks = false;
  std::array<bool, 4> has_kind = {};  // Leaving out actions that take no time.
  double shortest = 0;                // The shortest action, other than those.
  int microbatch_digits = 1;
};

}  // namespace weft::pipeline
