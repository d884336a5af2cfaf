// When one tensor goes by several names, torch.export gives the graph an input for each, but has
// all its nodes read the last. Where the archive does not say which inputs were one, these infer
// it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/importer/archive/program_archive.h"

namespace weft::trainer {

// Gives each tied parameter that was saved without values the name under which the graph reads it.
// A tie shows where a module never reads its own `weight`, say, but reads another's of that type.
std::map<std::string, std::string> TiesWithoutValues(const ProgramArchive& archive);

// An argument that may have been exported as the same tensor as a later one, as with labels=ids.
struct UnreadArgument {
  std::string name;
  std::vector<std::string> twins;  // The later ones of its type.
};

std::vector<UnreadArgument> ArgumentsThatMayBeShared(const ProgramArchive& archive);

}  // namespace weft::trainer
