// torch.export records only the forward pass, so a few constructs, such as a custom backward, lose
// their gradient. Where the program shows signs of one it is refused, since it would train, but
// wrongly.
#pragma once

#include <optional>
#include <string>

#include "trainer/importer/archive/exported_graph.h"
#include "trainer/importer/aten/call.h"

namespace weft::trainer {

// Why the node's gradient would differ from PyTorch's, and what to do about it. The text follows
// the op's name in the message. Absent if the gradient is right.
std::optional<std::string> LostGradientOf(const ExportedNode& node,
                                          const AtenCall::Operands& operands,
                                          bool tracks_gradients);

}  // namespace weft::trainer
