// What an op's gradient rule and reference meaning are given.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/graph.h"

namespace weft {

// A rule is asked for some of its operands' gradients. It must not compute an activation's gradient
// and a weight's in the same node, because a pipeline schedules the two separately.
class GradientCall {
 public:
  GradientCall(Builder& builder, const Node& node, std::vector<Tensor> incoming,
               std::vector<bool> wanted)
      : builder_(builder),
        node_(node),
        incoming_(std::move(incoming)),
        wanted_(std::move(wanted)),
        outgoing_(wanted_.size()) {}

  Builder& builder() const { return builder_; }
  const Node& node() const { return node_; }
  // Absent past the last one, for optional operands.
  Tensor operand(int index) const {
    return index < node_.num_operands() ? builder_.Wrap(node_.operand(index)) : Tensor();
  }
  Tensor result(int index = 0) const { return builder_.Wrap(node_.result(index)); }
  // The gradient of a result. With several results, some may be absent.
  Tensor incoming(int result = 0) const { return incoming_[result]; }

  bool wanted(int operand) const { return wanted_[operand]; }
  // Gives an operand's gradient. `make` runs only if it is wanted.
  template <typename Make>
  void Give(int operand, Make make) {
    if (wanted(operand)) outgoing_[operand] = make();
  }
  Tensor outgoing(int operand) const { return outgoing_[operand]; }

  // For a rare case that the rule does not cover: differentiate the op's decomposition instead.
  void UseDecomposition() { declined_ = true; }
  bool declined() const { return declined_; }

 private:
  Builder& builder_;
  const Node& node_;
  std::vector<Tensor> incoming_;
  std::vector<bool> wanted_;
  std::vector<Tensor> outgoing_;
  bool declined_ = false;
};

// A window of a tensor of any element type, held as float64.
struct Literal {
  Window window;
  std::vector<double> data;

  Literal() = default;
  // All zeros.
  explicit Literal(Window held) : window(std::move(held)), data(window.size()) {}
  Literal(ShapeView shape, std::vector<double> elements)
      : window(Window::Whole(shape)), data(std::move(elements)) {}

  const Shape& shape() const { return window.shape; }
  int64_t size() const { return static_cast<int64_t>(data.size()); }
  double& operator[](int64_t index) { return data[index]; }
  double operator[](int64_t index) const { return data[index]; }
};

struct ReferenceCall {
  const Node& node;
  absl::Span<const Literal* const> operands;
  absl::Span<Literal> results;  // Already sized, and zero.
  int64_t rank;

  const Literal& operand(int index) const { return *operands[index]; }
  Literal& result(int index = 0) const { return results[index]; }
};

}  // namespace weft
