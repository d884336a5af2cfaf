#include "autograd/passes/pass.h"

#include "absl/container/flat_hash_set.h"
#include "autograd/base/status.h"
#include "autograd/ir/verifier.h"
#include "glog/logging.h"

namespace weft {
namespace {

absl::Status CheckOrder(absl::Span<const Pass> passes, const PassOptions& options) {
  absl::flat_hash_set<std::string_view> done(options.already_run.begin(),
                                             options.already_run.end());
  for (const Pass& pass : passes) {
    for (const std::string& needed : pass.prerequisites) {
      if (!done.contains(needed))
        return InvalidArgument("pass ", pass.name, " needs ", needed, " to run first");
    }
    done.insert(pass.name);
  }
  return absl::OkStatus();
}

absl::Status CheckResult(const Pass& pass, const Graph& graph, const PassOptions& options) {
  if (const absl::Status status = options.verify ? Verify(graph) : absl::OkStatus(); !status.ok()) {
    return absl::InternalError(
        absl::StrCat("pass ", pass.name, " broke the graph: ", status.message()));
  }
  if (!options.observer) return absl::OkStatus();
  return WithContext(options.observer(pass.name, graph), absl::StrCat("after pass ", pass.name));
}

}  // namespace

absl::StatusOr<bool> RunPasses(absl::Span<const Pass> passes, Graph& graph,
                               const PassOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckOrder(passes, options));
  bool any_changed = false;
  for (const Pass& pass : passes) {
    const absl::StatusOr<bool> changed = pass.run(graph);
    WEFT_RETURN_IF_ERROR(WithContext(changed.status(), pass.name));
    VLOG(1) << "pass " << pass.name << " leaves " << graph.nodes().size() << " nodes";
    if (*changed) WEFT_RETURN_IF_ERROR(CheckResult(pass, graph, options));
    any_changed = any_changed || *changed;
  }
  return any_changed;
}

}  // namespace weft
