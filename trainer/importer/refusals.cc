#include "trainer/importer/refusals.h"

#include <algorithm>
#include <map>
#include <utility>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/ops/ops.h"

namespace weft::trainer {

size_t Refusals::Add(Refusal refusal) {
  refusals_.push_back(std::move(refusal));
  return refusals_.size() - 1;
}

Value* Refusals::StandIn(size_t refusal, const TensorType& type, Graph& graph) {
  Builder builder(&graph);
  Value* value = Constant(builder, type, {0}).value();
  refusal_of_[value] = refusal;
  return value;
}

std::vector<bool> Refusals::ThoseThatCount(const Graph& graph) const {
  std::vector<bool> counts(refusals_.size());
  std::vector<const Value*> pending(graph.outputs().begin(), graph.outputs().end());
  const auto count = [&](size_t refusal) {
    counts[refusal] = true;
    pending.insert(pending.end(), refusals_[refusal].operands.begin(),
                   refusals_[refusal].operands.end());
  };
  for (size_t i = 0; i < refusals_.size(); ++i) {
    if (refusals_[i].always_counts) count(i);
  }
  std::vector<bool> is_seen(graph.value_id_limit());
  while (!pending.empty()) {
    const Value* value = pending.back();
    pending.pop_back();
    if (is_seen[value->id()] || value->producer() == nullptr) continue;
    is_seen[value->id()] = true;
    if (const auto found = refusal_of_.find(value); found != refusal_of_.end())
      count(found->second);
    const absl::Span<Value* const> operands = value->producer()->operands();
    pending.insert(pending.end(), operands.begin(), operands.end());
  }
  return counts;
}

absl::Status Refusals::Check(const Graph& graph) const {
  constexpr size_t kMostModulesShown = 4;
  const std::vector<bool> counts = ThoseThatCount(graph);
  if (std::count(counts.begin(), counts.end(), true) == 0) return absl::OkStatus();
  std::map<std::string, std::vector<std::string>> modules_by_op;
  for (size_t i = 0; i < refusals_.size(); ++i) {
    if (!counts[i] || refusals_[i].what.empty()) continue;
    std::vector<std::string>& modules = modules_by_op[refusals_[i].what];
    const std::string& module = refusals_[i].module;
    if (modules.empty() || modules.back() != module) modules.push_back(module);
  }
  std::string lines;
  for (auto& [what, modules] : modules_by_op) {
    const size_t more = modules.size() - std::min(modules.size(), kMostModulesShown);
    modules.resize(modules.size() - more);
    absl::StrAppend(&lines, "\n  ", absl::Utf8SafeCEscape(what), ": in ",
                    absl::Utf8SafeCEscape(absl::StrJoin(modules, ", ")),
                    more > 0 ? absl::StrCat(" and ", more, " more") : "");
  }
  return InvalidArgument("Weft cannot take these ops of the program:", lines);
}

}  // namespace weft::trainer
