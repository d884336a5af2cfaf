// A hash of a list of numbers. Checkpoints store the result, so it must never change.
#pragma once

#include <cstdint>
#include <span>

#include "autograd/base/random.h"

namespace weft::trainer {

class Digest {
 public:
  void Add(uint64_t number) { value_ = Mix64(value_ ^ number); }
  void Add(std::span<const int32_t> numbers) {
    for (const int32_t number : numbers) Add(static_cast<uint32_t>(number));
  }

  uint64_t value() const { return value_; }

 private:
  uint64_t value_ = 0;
};

}  // namespace weft::trainer
