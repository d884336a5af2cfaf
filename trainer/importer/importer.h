// Takes a PyTorch module, as torch.export.save wrote it, for the engine to train. The module's
// first output must be its loss.
//
//   WEFT_ASSIGN_OR_RETURN(const TorchProgram program, TorchProgram::Open("model.pt2"));
//   EngineOptions options = program.engine_options();
//   options.mesh = Mesh({{"dp", 2}, {"tp", 2}});
//   auto engine = Engine::Create(program.graph(), options);
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/ir/graph.h"
#include "trainer/engine/batch.h"
#include "trainer/engine/options.h"

namespace weft {

// A parameter or a buffer.
struct ProgramWeight {
  std::string name;                     // In the module's state_dict, and in the graph.
  std::vector<std::string> tied_names;  // Its other names in the state_dict.
  // Its name in the files that hold its values, where the export script has recorded another.
  std::string stored_name;
  Shape shape;
  std::string dtype;         // "float32", "bfloat16", "float16", "float64", "int64" or "bool".
  bool is_parameter = true;  // A buffer is state of the graph.
  bool is_frozen = false;    // A parameter that does not require a gradient.
  bool is_in_state_dict = true;
  bool has_values = true;  // False if the program was saved without them.
};

struct ImportOptions {
  // Whether a buffer that `forward` never writes keeps the values that the program has for it. It
  // is then a constant of the graph, so that a mask, for one, can be recognised.
  bool buffers_are_fixed = true;
};

// Thread-safe; copies share the file and the graph.
class TorchProgram {
 public:
  static constexpr std::string_view kLoss = "loss";

  // Reads no parameter yet. One error lists all the ops that Weft cannot take.
  static absl::StatusOr<TorchProgram> Open(const std::string& path,
                                           const ImportOptions& options = {});

  // Its inputs are `forward`'s tensors, under their names, and its one output is kLoss. Every float
  // is f32, and every integer i32.
  const Graph& graph() const;
  // The graph's parameters and state.
  const std::vector<ProgramWeight>& weights() const;

  // Fails where PyTorch would raise an error for an index or a label that is out of range. Call it
  // on each batch, since the graph would read zero there.
  absl::Status CheckBatch(const Batch& batch) const;

  // Changes with the ops and their settings, but not with the batch or the weights.
  uint64_t fingerprint() const;

  // Defaults, but for the frozen parameters and an initializer of parameters and state alike. That
  // reads only the window which a rank asks for.
  EngineOptions engine_options() const;

 private:
  class Impl;

  explicit TorchProgram(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}

  std::shared_ptr<const Impl> impl_;
};

}  // namespace weft
