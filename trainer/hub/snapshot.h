// Which parts of a model a snapshot in the cache holds.
#pragma once

#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/hub/cache.h"

namespace weft::trainer::hub {

// The files that the snapshot's index of weights names.
absl::StatusOr<std::set<std::string>> ShardsOf(const Cache& cache, std::string_view commit);

// Whether it has all its weights, in a form that Weft reads.
bool HasLoadableWeights(const Cache& cache, std::string_view commit);

// Whether it has weights that any program may be using, in any format or subfolder.
bool HasAnyWeights(const Cache& cache, std::string_view commit);

// Whether it has no tokenizer, though the model is not known to be without one.
bool MayLackTokenizer(const Cache& cache, std::string_view commit);

}  // namespace weft::trainer::hub
