// Interleaves components in proportion to their weights, evenly and with no state: any position is
// computed on its own. Weights of 1 and 3 give B A B B, again and again.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

namespace weft::trainer {

// A resumed run must find the same order, so the arithmetic here may never change.
class Mixture {
 public:
  struct Draw {
    size_t component;
    int64_t number;  // How many earlier positions drew from it.

    // Which of the component's `size` items it is. With a seed, each epoch has its own order.
    int64_t Item(int64_t size, std::optional<uint64_t> seed) const;
  };

  Mixture() = default;
  // `weights` are above 0.
  explicit Mixture(std::span<const double> weights);

  Draw At(int64_t position) const;

  // A component's weight, scaled to a whole number.
  int64_t PartsOf(size_t component) const { return starts_[component + 1] - starts_[component]; }
  double ShareOf(size_t component) const {
    return static_cast<double>(PartsOf(component)) / static_cast<double>(starts_.back());
  }

 private:
  std::vector<int64_t> starts_ = {0};  // The parts before each component, and then all.
};

}  // namespace weft::trainer
