// torch.export records only forward passes, so a few things lose their gradient in it. Those whose
// traces remain in the program are refused, since they would train, but wrongly.
#pragma once

#include <optional>
#include <string>

#include "trainer/importer/archive/exported_graph.h"
#include "trainer/importer/aten/call.h"

namespace weft::trainer {

// Why the node's gradient would not be the module's, and what to do. It follows the op's name.
std::optional<std::string> LostGradientOf(const ExportedNode& node,
                                          const AtenCall::Operands& operands,
                                          bool tracks_gradients);

}  // namespace weft::trainer
