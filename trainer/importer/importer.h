// Takes a PyTorch module, as torch.export.save wrote it, for the engine to train. The module's
// first output must be its loss.
//
//   WEFT_ASSIGN_OR_RETURN(TorchProgram program, TorchProgram::Open("model.pt2"));
//   auto engine = Engine::Create(program.graph(), {.training = TrainingSpec{.frozen =
//   program.frozen()},
//                                                  .initializer = program.initializer()});
#pragma once

#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"
#include "autograd/gradient/optimizer.h"
#include "autograd/ir/graph.h"
#include "trainer/engine/initializers.h"

namespace weft {

// A parameter or a buffer.
struct ProgramWeight {
  std::string name;                     // In the module's state_dict, and in the graph.
  std::vector<std::string> tied_names;  // Its other names in the state_dict.
  Shape shape;
  bool is_parameter = true;  // A buffer is state of the graph.
  bool is_frozen = false;    // A parameter that does not require a gradient.
  bool is_in_state_dict = true;
  bool has_values = true;  // False if the program was saved without them.
};

// Reads `window` of a weight that has no values in the program, seen as having the shape `view`.
using WeightReader = std::function<absl::Status(const ProgramWeight& weight, ShapeView view,
                                                const Window& window, std::span<float> values)>;

// Thread-safe; copies share the file and the graph.
class TorchProgram {
 public:
  static constexpr std::string_view kLoss = "loss";

  // Reads no parameter yet. One error lists all the ops that Weft cannot take.
  static absl::StatusOr<TorchProgram> Open(const std::string& path, WeightReader missing = {});

  // Its inputs are `forward`'s tensors, under their names, and its one output is kLoss. Every float
  // is f32, and every integer i32.
  const Graph& graph() const;
  // The graph's parameters and state.
  const std::vector<ProgramWeight>& weights() const;

  // For parameters and state alike. It reads only the window that it is asked for.
  Initializer initializer() const;
  ParameterFilter frozen() const;

 private:
  class Impl;

  explicit TorchProgram(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace weft
