// Writes the ATen nodes of an exported graph in Weft's ops.
#pragma once

#include <memory>
#include <string>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "trainer/importer/aliases.h"
#include "trainer/importer/archive/exported_graph.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/data_checks.h"
#include "trainer/importer/refusals.h"

namespace weft::trainer {

// By their names in the exported graph.
using ProgramTensors = absl::flat_hash_map<std::string, std::shared_ptr<ProgramTensor>>;

// The op that lowers a node, or null.
const AtenOp* AtenOpOf(const ExportedNode& node);

// `tensors` has the inputs, and gains every result. A node that Weft cannot take goes to
// `refusals`; an error means that the graph is malformed.
absl::Status LowerNodes(const ExportedGraph& exported, ProgramTensors& tensors, Graph& graph,
                        Refusals& refusals, DataChecks& checks);

}  // namespace weft::trainer
