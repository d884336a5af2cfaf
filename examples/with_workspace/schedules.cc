// Draws two pipeline schedules, which need no graph, and checks their lengths against the formulas.
#include <iostream>
#include <string_view>
#include <vector>

#include "pipeline/schedule/draw.h"
#include "pipeline/schedule/named.h"
#include "pipeline/schedule/simulate.h"

namespace {

constexpr int kRanks = 4;
constexpr int kMicrobatches = 8;

// F, I and W each take one unit of time.
double Span(std::string_view name) {
  const weft::Schedule schedule =
      weft::MakeSchedule(name, {.ranks = kRanks, .microbatches = kMicrobatches}).value();
  const weft::Simulation run = Simulate(schedule, {.stages = std::vector<weft::StageCost>(kRanks)});
  std::cout << name << " takes " << run.span << '\n' << DrawAsText(run);
  return run.span;
}

}  // namespace

int main() {
  // Putting off W leaves a third of the bubble.
  constexpr int kWork = 3 * kMicrobatches;
  return Span("1f1b") == kWork + (3 * (kRanks - 1)) && Span("zb-h1") == kWork + kRanks - 1 ? 0 : 1;
}
