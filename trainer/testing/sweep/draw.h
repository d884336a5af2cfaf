// Seeded runs of small models, each with all the features that chance gives it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "trainer/io/json.h"

namespace weft::trainer {

// A run file's keys, as "section.key", and their values.
using RunKeys = Json::Object;

struct DrawnLaunch {
  RunKeys keys;
  // If set, its memory limit is this many times the least that will do.
  std::optional<double> memory_room;
};

struct DrawnRun {
  // By their paths from the run file: the model, the data and the machine.
  std::map<std::string, std::string> files;
  // All that decides the result.
  RunKeys keys;
  // Each has a layout of its own, and goes on from where the one before it stopped.
  std::vector<DrawnLaunch> launches;
};

// Every run that this gives is one that the manual allows.
DrawnRun DrawRun(uint64_t seed);

}  // namespace weft::trainer
