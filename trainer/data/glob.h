// From the patterns in a run file to files.
#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft {

// The files that any pattern matches, sorted, each once. `*`, `?` and `[a-z]` match within a name;
// `**` matches any depth of folders, without following links. Wildcards skip hidden names, and a
// name that exists as written is never a pattern. A pattern that matches nothing is an error.
absl::StatusOr<std::vector<std::string>> ExpandGlobs(std::span<const std::string> patterns);

}  // namespace weft
