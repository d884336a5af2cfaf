#include "sharding/provenance.h"

#include <algorithm>
#include <map>
#include <string>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/str_cat.h"

namespace weft::sharding {
namespace {

void NameValues(Graph& graph) {
  absl::flat_hash_set<std::string> taken;
  std::vector<Value*> nameless;
  graph.ForEachValue([&](Value& value) {
    if (value.name().empty() || !taken.insert(value.name()).second) nameless.push_back(&value);
  });
  int64_t number = 0;
  for (Value* value : nameless) {
    while (taken.contains(absl::StrCat(number))) ++number;
    value->set_name(absl::StrCat(number++));
  }
}

}  // namespace

Provenance::Provenance(Graph& graph)
    : graph_(graph), marks_(graph.value_id_limit()), sources_(graph.value_id_limit()) {
  NameValues(graph);
  graph.ForEachValue([&](const Value& value) {
    marks_[value.id()] = value.layout();
    sources_[value.id()].resize(value.rank());
    for (int axis = 0; value.layout() && axis < value.rank(); ++axis) {
      if (!value.layout()->axes[axis].cuts.empty()) sources_[value.id()][axis].mark = &value;
    }
  });
}

void Provenance::Through(const Node& node, const Rule& rule,
                         absl::FunctionRef<const Layout&(const Value&)> layout_of) {
  for (const Clause& clause : rule) {
    // Split axes, by their letter and first cut.
    std::map<std::pair<char, int>, std::vector<Source*>> alike;
    const auto gather = [&](const Value& value, const Term& term) {
      for (int axis = 0; axis < value.rank(); ++axis) {
        const Cuts& cuts = layout_of(value).axes[axis].cuts;
        if (!cuts.empty())
          alike[{term.factors[axis], cuts[0].axis}].push_back(&sources_[value.id()][axis]);
      }
    };
    for (const Term& term : clause.operands) gather(*node.operand(term.index), term);
    for (const Term& term : clause.results) gather(*node.result(term.index), term);
    for (const auto& [key, sources] : alike) {
      const auto known = std::ranges::find_if(
          sources, [](const Source* source) { return source->mark != nullptr; });
      for (Source* source : sources) {
        if (known != sources.end() && source->mark == nullptr) *source = {(*known)->mark, &node};
      }
    }
  }
}

void Provenance::Across(const Value& state, const Value& updated) {
  for (int axis = 0; axis < state.rank(); ++axis) {
    Source& before = sources_[state.id()][axis];
    Source& after = sources_[updated.id()][axis];
    if (before.mark == nullptr) before = {after.mark, updated.producer()};
    if (after.mark == nullptr) after = {before.mark};
  }
}

void Provenance::Write(ShardingNotes& notes) const {
  graph_.ForEachValue([&](const Value& value) {
    std::vector<std::string>& lines = notes[value.name()];
    const Layout& layout = *value.layout();
    const std::optional<Layout>& mark = marks_[value.id()];
    if (mark) lines.push_back(absl::StrCat("marked ", mark->ToString()));
    for (int axis = 0; axis < value.rank(); ++axis) {
      const auto& [origin, through] = sources_[value.id()][axis];
      if (layout.axes[axis].cuts.empty() || origin == &value) continue;
      std::string& line = lines.emplace_back(absl::StrCat(
          "axis ", axis, " is split ", Layout{layout.mesh, {layout.axes[axis]}}.ToString()));
      if (origin != nullptr) absl::StrAppend(&line, " by the mark on %", origin->name());
      if (origin != nullptr && origin->producer() != nullptr &&
          origin->producer()->origin().line > 0) {
        absl::StrAppend(&line, " in line ", origin->producer()->origin().line);
      }
      if (through != nullptr) absl::StrAppend(&line, ", through ", through->Describe());
    }
    if (!mark && !layout.partial.empty()) {
      lines.push_back(absl::StrCat(
          "left partial, ", Layout{layout.mesh, {}, layout.partial, layout.reduction}.ToString(),
          ", until some node needs it whole"));
    }
    if (!mark && layout.mesh != graph_.mesh())
      lines.push_back(absl::StrCat("on the mesh of its neighbours, ", layout.mesh.ToString()));
    if (lines.empty()) lines.emplace_back("replicated, as no split reaches it");
  });
}

}  // namespace weft::sharding
