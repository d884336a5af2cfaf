#pragma once

#include <cstddef>

namespace weft::trainer {

// A half-open range of bytes or of tokens.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

}  // namespace weft::trainer
