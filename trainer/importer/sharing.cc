#include "trainer/importer/sharing.h"

#include <set>
#include <span>
#include <string_view>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"

namespace weft::trainer {
namespace {

// For each tensor, the modules whose nodes read it. A nested region uses the same names for its
// inputs as its caller.
using Readers = absl::flat_hash_map<std::string_view, std::set<std::string_view>>;

Readers ReadersIn(const ExportedGraph& graph, Readers readers = {}) {
  for (const ExportedNode& node : graph.nodes) {
    for (const ExportedArgument& argument : node.arguments) {
      for (const std::string& tensor : argument.tensors) readers[tensor].insert(node.module);
      if (argument.graph != nullptr) readers = ReadersIn(*argument.graph, std::move(readers));
    }
  }
  return readers;
}

}  // namespace

std::map<std::string, std::string> TiesWithoutValues(const ProgramArchive& archive) {
  Readers readers = ReadersIn(archive.graph());
  absl::flat_hash_map<std::string_view, const ExportedInput*> unread;
  std::map<std::string, std::string> ties;
  for (const ExportedInput& input : archive.inputs()) {
    if (input.kind != ExportedInput::Kind::kParameter || input.has_values) continue;
    if (readers[input.tensor].empty()) unread[input.name] = &input;
    const std::string attribute = input.name.substr(input.name.rfind('.') + 1);
    for (const std::string_view module : readers[input.tensor]) {
      const auto own = unread.find(absl::StrCat(module, module.empty() ? "" : ".", attribute));
      if (own != unread.end() && own->second->meta.type() == input.meta.type())
        ties[own->second->name] = ties[input.name] = input.name;
    }
  }
  return ties;
}

std::vector<UnreadArgument> ArgumentsThatMayBeShared(const ProgramArchive& archive) {
  std::vector<const ExportedInput*> arguments;
  for (const ExportedInput& input : archive.inputs()) {
    if (input.kind == ExportedInput::Kind::kArgument) arguments.push_back(&input);
  }
  const Readers readers = ReadersIn(archive.graph());
  std::vector<UnreadArgument> found;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (readers.contains(arguments[i]->tensor)) continue;
    UnreadArgument unread = {arguments[i]->name};
    for (const ExportedInput* later : std::span(arguments).subspan(i + 1)) {
      if (readers.contains(later->tensor) && later->meta.type() == arguments[i]->meta.type())
        unread.twins.push_back(later->name);
    }
    if (!unread.twins.empty()) found.push_back(std::move(unread));
  }
  if (found.empty() || archive.CountExampleStorages() >= std::ssize(arguments)) return {};
  return found;
}

}  // namespace weft::trainer
