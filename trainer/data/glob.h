// From the patterns in a run file to files.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::trainer {

struct GlobMatches {
  std::vector<std::string> files;
  int64_t skipped = 0;
};

// The files that any pattern matches, sorted, each once. `*`, `?` and `[a-z]` match within a name;
// `**` matches any depth of folders, without following links. Wildcards skip hidden names, and a
// name that exists as written is never a pattern. A pattern that matches nothing is an error.
//
// Wildcards also skip the files and folders in `not_data`, and the folders of runs and exports. A
// pattern that spells out such a folder before its first wildcard does look inside it.
absl::StatusOr<GlobMatches> ExpandGlobs(std::span<const std::string> patterns,
                                        std::span<const std::string> not_data);

}  // namespace weft::trainer
