// Which Weft this is. The build writes the definitions.
#pragma once

namespace weft::trainer {

extern const char kVersion[];  // As in MODULE.bazel.
// With "-dirty" if the checkout had changes, and "unknown" if there was no checkout.
extern const char kCommit[];

}  // namespace weft::trainer
