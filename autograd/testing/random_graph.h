// Seeded random graphs, meshes and marks, for the property that every pass keeps a graph's meaning.
#pragma once

#include <cstdint>
#include <memory>

#include "autograd/base/random.h"
#include "autograd/ir/graph.h"

namespace weft::autograd {

// The same on every platform, unlike the standard distributions.
class Dice {
 public:
  explicit Dice(uint64_t seed) : stream_(seed, 0, 0) {}

  // From `low` to `high`, both included.
  int64_t Roll(int64_t low, int64_t high) { return low + stream_[next_++] % (high - low + 1); }
  bool OneIn(int64_t count) { return Roll(1, count) == 1; }
  template <typename Items>
  auto Pick(const Items& items) {
    return items[Roll(0, std::ssize(items) - 1)];
  }

 private:
  RandomStream stream_;
  uint64_t next_ = 0;
};

// One to three axes, the first named dp, with at most 12 ranks.
Mesh RandomMesh(Dice& dice);

struct LayoutChoices {
  bool unknown_axes = false;
  bool partial = false;
  bool sub_meshes = false;
};

// May split one axis several times, use part of a mesh axis, and leave shards uneven or empty.
Layout RandomLayout(Dice& dice, const Mesh& mesh, int rank, const LayoutChoices& choices);

// Marks about one value in `one_in`.
void MarkAtRandom(Dice& dice, Graph& graph, int one_in, const LayoutChoices& choices);

// A small unmarked model with a batch, parameters, an output "loss" and some other outputs.
std::unique_ptr<Graph> RandomModel(Dice& dice, const Mesh& mesh);

}  // namespace weft::autograd
