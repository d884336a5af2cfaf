// The data that a caller gives to one run of a graph.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "autograd/base/types.h"
#include "autograd/ir/graph.h"

namespace weft {

// Points at the caller's elements of a whole tensor, in row-major order.
struct ArrayRef {
  DType dtype;
  const void* data;
  int64_t size;

  // NOLINTBEGIN(google-explicit-constructor): so that a batch reads {{"x", x}, {"labels", labels}}.
  ArrayRef(const std::convertible_to<std::span<const float>> auto& values)
      : dtype(DType::kF32), data(std::data(values)), size(std::ssize(values)) {}
  ArrayRef(const std::convertible_to<std::span<const int32_t>> auto& values)
      : dtype(DType::kI32), data(std::data(values)), size(std::ssize(values)) {}
  ArrayRef(const std::convertible_to<std::span<const bool>> auto& values)
      : dtype(DType::kBool), data(std::data(values)), size(std::ssize(values)) {}
  // NOLINTEND(google-explicit-constructor)

  // Fails unless these could be the elements of `value`.
  absl::Status CheckFits(const Value& value) const;
};

// By the names of the graph's inputs.
using Batch = std::map<std::string, ArrayRef, std::less<>>;

// Fails unless `batch` holds only inputs of `graph`, each of the right type and size. Where an op
// reads an input directly as indices, as an embedding does, they must also be in range.
absl::Status CheckBatch(const Graph& graph, const Batch& batch);

}  // namespace weft
