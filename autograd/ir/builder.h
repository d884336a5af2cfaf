// Builds graphs from expressions. The ops themselves are in autograd/ops/ops.h.
//
// A builder keeps its first error and makes every later call do nothing, so that model code needs
// no checks: look at `status()` once, at the end.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "autograd/ir/op.h"

namespace weft {

// A value and the builder that operations on it go to. Cheap to copy.
class Tensor {
 public:
  // Absent: an optional operand that is left out, or a gradient that does not exist.
  Tensor() = default;
  Tensor(Builder* builder, Value* value) : builder_(builder), value_(value) {}

  explicit operator bool() const { return builder_ != nullptr; }
  Builder& builder() const;
  // Null after an error, and the tensor then behaves like a float32 scalar.
  Value* value() const { return value_; }

  const TensorType& type() const;
  DType dtype() const { return type().dtype; }
  const Shape& shape() const { return type().shape; }
  int rank() const { return type().rank(); }
  // A negative axis counts from the end. One out of range is the builder's error.
  int64_t dim(int64_t axis) const;

 private:
  Builder* builder_ = nullptr;
  Value* value_ = nullptr;
};

class Builder {
 public:
  // Adds to the end of `graph`, which must outlive the builder.
  explicit Builder(Graph* graph) : graph_(graph) {}
  Builder(const Builder&) = delete;
  Builder& operator=(const Builder&) = delete;

  Graph& graph() const { return *graph_; }
  const absl::Status& status() const { return status_; }
  // Records an error, unless there is one already.
  Tensor Fail(const absl::Status& status);

  Tensor Input(std::string name, TensorType type);
  Tensor Parameter(std::string name, TensorType type);
  Tensor State(std::string name, TensorType type);
  void Output(std::string name, Tensor value);
  // After each run, `value` is stored in the parameter or state `target`.
  void Update(Tensor target, Tensor value);

  // Adds a node with one result. Absent operands at the end are left out.
  Tensor Op(std::string_view name, absl::Span<const Tensor> operands,
            const Attributes& attributes = {});
  // Adds a node. After an error it returns `results_on_error` placeholders, so indexing is safe.
  std::vector<Tensor> MultiOp(std::string_view name, absl::Span<const Tensor> operands,
                              const Attributes& attributes, size_t results_on_error,
                              std::vector<std::unique_ptr<Graph>> regions = {});
  // Copies the nodes of `region`, with `arguments` for its inputs, and returns its outputs.
  std::vector<Tensor> Inline(const Graph& region, absl::Span<const Tensor> arguments);

  Tensor Wrap(Value* value) { return {this, value}; }
  std::vector<Tensor> Wrap(absl::Span<Value* const> values);

  // Later nodes go before `node`, or at the end if it is null.
  void InsertBefore(Node* node) { before_ = node; }
  // The node before which later nodes go.
  Node* insertion_point() const { return before_; }
  // Given to later nodes. `origin().stage = 1` starts a pipeline stage.
  Origin& origin() { return origin_; }

  // Random ops draw from this input: i32[3], the two halves of the seed and the step.
  static constexpr std::string_view kRandomKey = "weft.random_key";
  Tensor RandomKey();
  // A number that no other random op of the graph uses.
  int64_t NewRandomStream();

 private:
  Tensor AddInput(ValueKind kind, std::string name, TensorType type);
  bool Owns(Tensor tensor, std::string_view role);

  Graph* graph_;
  absl::Status status_;
  Node* before_ = nullptr;
  Origin origin_;
  Value* random_key_ = nullptr;
  int64_t next_random_stream_ = -1;
};

// The decomposition of `node` as a graph of its own, on operands of the given types.
absl::StatusOr<std::unique_ptr<Graph>> DecompositionGraph(const Node& node,
                                                          absl::Span<const TensorType> operands);

}  // namespace weft
