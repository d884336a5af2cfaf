// Explanations of sharding's decisions, for `weft opt --explain`.
#pragma once

#include <map>
#include <string>
#include <vector>

namespace weft {

// Completion notes which mark each split came from, and the partitioner why each reshard is
// needed. Notes are keyed by the name of the value that they are about, so completion names those
// that have none. The reshards of %x are %x.1, %x.2 and so on.
using ShardingNotes = std::map<std::string, std::vector<std::string>, std::less<>>;

}  // namespace weft
