// When one tensor has several names, torch.export gives the graph an input for each, but makes
// every node read the last. Where the archive does not record which inputs were the same tensor,
// these functions infer it.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "trainer/importer/archive/program_archive.h"

namespace weft::trainer {

// Maps each tied parameter that was saved without values to the name under which the graph reads
// it. A tie is inferred where a module never reads its own parameter, such as `weight`, but reads
// another module's of the same type.
std::map<std::string, std::string> TiesWithoutValues(const ProgramArchive& archive);

// An argument that may have been exported as the same tensor as a later one, as with labels=ids.
struct UnreadArgument {
  std::string name;
  std::vector<std::string> twins;  // The later ones of its type.
};

std::vector<UnreadArgument> ArgumentsThatMayBeShared(const ProgramArchive& archive);

}  // namespace weft::trainer
