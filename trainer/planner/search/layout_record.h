// weft-layout.json: the layout that a search chose for a run, and all that the choice depended on.
// A later launch takes that layout without searching, as long as none of that has changed.
#pragma once

#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/machine/machine.h"

namespace weft::trainer {

struct LayoutRequest {
  const RunConfig& config;
  const Machine& machine;
  const Machine& available;  // The same, with no more memory than is free now.
  std::string_view weft_version;
};

// The record in output.dir if it still holds, or else that of a new search. Writes nothing, since
// the run may yet be refused. `say` is told which it was, and why.
absl::StatusOr<std::string> RecallOrSearch(const LayoutRequest& request,
                                           absl::FunctionRef<void(std::string_view)> say);

// Sets `config` to the layout of a record that RecallOrSearch returned, and turns the search off.
absl::Status ApplyRecord(std::string_view record, RunConfig& config);

}  // namespace weft::trainer
