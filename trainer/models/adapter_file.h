// The tensors in an adapter's file, as PEFT names and arranges them.
//
// Most are weights of the model as they are. But `transformers` holds each layer's experts in two
// parameters, gate_up_proj and down_proj, and PEFT gives each of those one A and one B:
//
//   A [experts * rank, inputs]     is a stack of the experts' A, flattened
//   B [outputs, rank * experts]    has the experts' axis last, and the gate's outputs before up's
#pragma once

#include <map>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/engine/initializers.h"
#include "trainer/io/safetensors.h"
#include "trainer/models/adapters.h"
#include "trainer/models/model.h"

namespace weft::trainer {

struct AdapterTensor {
  Shape shape;
  // The model's weights that it holds. Only a B of experts has two.
  std::vector<const Value*> weights;

  bool has_experts_last() const;
};

// By their keys in the file. They point into the model's graph.
std::map<std::string, AdapterTensor> AdapterTensorsOf(const Model& model,
                                                      const Adaptation& adaptation);

// All the values of a tensor that has the experts last.
absl::StatusOr<std::vector<float>> WithExpertsLast(const AdapterTensor& tensor,
                                                   const Initializer& values);

// Reads the weights in `adaptation.file`, and asks `otherwise` for the rest. It also reads files
// from before `transformers` 5, which have an adapter for each matrix of each expert. Fails unless
// the file fits the model. The result is thread-safe, and the model must outlive it.
absl::StatusOr<Initializer> AdapterFileInitializer(const Model& model, const Adaptation& adaptation,
                                                   Initializer otherwise);

}  // namespace weft::trainer
