// A stage's inputs and outputs, and which of the outputs backward starts from.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "pipeline/backward/nest.h"

namespace weft {

// Where an output's gradient comes from: a tensor of this type arrives from the next stage, or it
// is all ones, as for a loss.
struct Ones {};
using Seed = std::variant<TensorType, Ones>;

struct StageSpec {
  // Names of the graph's kInput values: all of them, though the random key may be left out. Unset
  // means a list in the graph's order.
  std::optional<Nest<std::string>> inputs;
  // Names of the graph's outputs. Unset means a list of all of them.
  std::optional<Nest<std::string>> outputs;
  // Matches `outputs`; what is absent here carries no gradient. Unset means that a scalar is a
  // loss, and that a gradient comes in for any other output.
  std::optional<Nest<Seed>> gradients;
  // If set, only these items of the list of outputs carry gradients.
  std::optional<std::vector<int>> outputs_with_gradients;
  // Picks the parameters and inputs that get no gradient. Integers and booleans never get one.
  std::function<bool(const Value&)> frozen;
};

// An input or output of a graph.
struct Port {
  std::string name;
  TensorType type;
};

// A spec, checked against its graph and with its defaults filled in.
struct Signature {
  Nest<Port> inputs;
  Nest<Port> outputs;
  // By the names of the outputs that carry a gradient.
  std::map<std::string, Seed, std::less<>> seeds;

  // Adds the outputs, the `gradients` that were given for them and the inputs to an error.
  absl::Status Explain(const absl::Status& mismatch, std::string_view gradients) const;
};

absl::StatusOr<Signature> ResolveSignature(const Graph& stage, const StageSpec& spec);

// Such as "[x f32[2], {mask: m i32[2]}]".
std::string DescribePorts(const Nest<Port>& ports);

// The names that backward's graphs use for the gradient of each kind of value.
std::string OutputGradientName(std::string_view output);
std::string InputGradientName(std::string_view input);
std::string AccumulatorName(std::string_view parameter);

}  // namespace weft
