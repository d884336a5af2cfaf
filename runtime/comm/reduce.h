// The arithmetic of collectives. Back ends share it, which is why they give the same bits.
#pragma once

#include <cstddef>
#include <cstdint>

#include "absl/types/span.h"
#include "autograd/base/types.h"

namespace weft::runtime::comm {

// Folds `count` elements of `sources`, from the first source to the last, and stores the result in
// each of `destinations`. A destination may equal a source.
void Reduce(DType dtype, Reduction reduction, absl::Span<const std::byte* const> sources,
            absl::Span<std::byte* const> destinations, int64_t count);

// memcpy, except that `from` may equal `to` and that empty buffers may be null.
void Copy(const std::byte* from, std::byte* to, int64_t bytes);

}  // namespace weft::runtime::comm
