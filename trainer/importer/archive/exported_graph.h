// A graph of ATen ops, as torch.export serializes it (torch/_export/serde/schema.py).
//
// Every size is static here. One that was exported as dynamic takes the value that it had in the
// example inputs.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "trainer/importer/archive/scalar_type.h"
#include "trainer/io/json.h"

namespace weft::trainer {

struct TensorMeta {
  TensorType type() const { return {DTypeFor(scalar_type), sizes}; }

  ScalarType scalar_type = ScalarType::kFloat32;
  Shape sizes;
  Shape strides;  // In elements.
  int64_t offset = 0;
  bool requires_grad = false;
  bool depends_on_data = false;  // A size is unknown until the program runs, and stands as 1.
};

absl::StatusOr<TensorMeta> ParseTensorMeta(const Json& json);

struct ExportedGraph;

struct ExportedArgument {
  enum class Kind : uint8_t {
    kNone,
    kTensor,
    kTensors,
    kNumber,
    kNumbers,
    kText,
    kGraph,
    kFromData,  // A number that is unknown until the program runs, as from `.item()`.
    kOther,     // Such as a device.
  };

  std::string name;
  Kind kind = Kind::kNone;
  std::vector<std::string> tensors;  // "" for None in a list.
  std::vector<double> numbers;
  DType number_type = DType::kI32;
  std::string text;
  std::shared_ptr<const ExportedGraph> graph;
};

// What a node's stack trace and other notes tell of the Python that it came from.
struct NodeSource {
  bool in_function = false;  // Probably in the forward of a torch.autograd.Function.
  // The same in an export with strict=True, which records that forward under no_grad.
  bool in_strict_function = false;
  bool in_reentrant_checkpoint = false;
  // What the op was before run_decompositions(), which removes no_grad regions and in-place ops but
  // leaves these traces of them.
  bool was_under_no_grad = false;
  bool was_in_place = false;
};

struct ExportedNode {
  std::string target;    // Such as "aten.add".
  std::string overload;  // Such as "Tensor". Empty for "default".
  std::vector<ExportedArgument> arguments;
  std::vector<std::string> results;  // "" for one that is not a tensor.
  std::string module;                // The innermost, such as "model.layers.0.mlp".
  NodeSource source;
};

struct ExportedGraph {
  std::vector<std::string> inputs;  // "" for one that is not a tensor.
  std::vector<std::string> outputs;
  std::vector<ExportedNode> nodes;
  absl::flat_hash_map<std::string, TensorMeta> tensors;
};

inline constexpr int64_t kMostExportedNodes = int64_t{1} << 20;

absl::StatusOr<ExportedGraph> ParseExportedGraph(const Json& json);

}  // namespace weft::trainer
