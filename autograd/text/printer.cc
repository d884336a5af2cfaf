#include <algorithm>
#include <array>
#include <charconv>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/overload.h"
#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/text/lexer.h"
#include "autograd/text/text.h"

namespace weft {
namespace {

std::string Quoted(std::string_view text) {
  return absl::StrCat("\"", absl::Utf8SafeCEscape(text), "\"");
}

// The shortest digits that read back exactly.
std::string NumberToText(double number) {
  std::array<char, 32> digits;
  return {digits.data(), std::to_chars(digits.begin(), digits.end(), number).ptr};
}

std::string AttributeToText(const Attribute& attribute) {
  return std::visit(absl::Overload{[](bool flag) -> std::string { return flag ? "true" : "false"; },
                                   [](int64_t integer) { return absl::StrCat(integer); },
                                   [](double number) { return NumberToText(number); },
                                   [](const std::string& text) { return Quoted(text); },
                                   [](const Shape& list) { return ShapeToString(list); },
                                   [](const std::vector<double>& list) {
                                     const auto format = [](std::string* out, double x) {
                                       *out += NumberToText(x);
                                     };
                                     return absl::StrCat("[", absl::StrJoin(list, ",", format),
                                                         "]");
                                   }},
                    attribute);
}

class Printer {
 public:
  Printer(const Graph& root, const Commentary& commentary) : root_(root), commentary_(commentary) {}

  std::string Print() {
    PrintBody(root_, "");
    std::string header;
    if (!root_.mesh().axes().empty())
      absl::StrAppend(&header, "mesh ", root_.mesh().ToString(), "\n");
    for (size_t i = 0; i < meshes_.size(); ++i) {
      absl::StrAppend(&header, "mesh @m", i, " ", meshes_[i].ToString(), "\n");
    }
    if (root_.partitioned()) header += "partitioned\n";
    return header + body_;
  }

 private:
  void PrintBody(const Graph& graph, const std::string& indent) {
    AssignNames(graph);
    constexpr std::array<std::string_view, 4> kKinds = {"", "input", "parameter", "state"};
    for (Value* const& input : graph.inputs()) {
      PrintComments(*input);
      absl::StrAppend(&body_, indent, names_[input], " = ",
                      kKinds[static_cast<int>(input->kind())]);
      PrintTypes({&input, 1});
      PrintShard(*input);
      body_ += "\n";
    }
    for (const Node& node : graph.nodes()) PrintNode(node, indent);
    for (int i = 0; i < std::ssize(graph.outputs()); ++i) {
      const auto& [name, target] = graph.output_role(i);
      const bool is_word = autograd::IsPlainName(name) && !absl::ascii_isdigit(name[0]);
      absl::StrAppend(&body_, indent, target == nullptr ? "output " : "update ",
                      target != nullptr ? names_[target] : (is_word ? name : Quoted(name)), " = ",
                      names_[graph.outputs()[i]], "\n");
    }
  }

  void PrintNode(const Node& node, const std::string& indent) {
    for (const Value* result : node.results()) PrintComments(*result);
    absl::StrAppend(&body_, indent, NamesOf(node.results()), " = ", node.op().name);
    if (node.num_operands() > 0) absl::StrAppend(&body_, " ", NamesOf(node.operands()));
    if (const Attributes attributes = node.attributes(); !attributes.empty()) {
      const auto format = [](std::string* out, const auto& named) {
        absl::StrAppend(out, named.first, "=", AttributeToText(named.second));
      };
      absl::StrAppend(&body_, " (", absl::StrJoin(attributes, ", ", format), ")");
    }
    if (node.origin().stage) absl::StrAppend(&body_, " stage ", *node.origin().stage);
    if (node.origin().microbatch)
      absl::StrAppend(&body_, " microbatch ", *node.origin().microbatch);
    if (node.origin().part != StepPart::kForward)
      absl::StrAppend(&body_, " in ", kStepPartNames[static_cast<int>(node.origin().part)]);
    if (node.pinned()) body_ += " pinned";
    for (const Node* first : node.runs_after())
      absl::StrAppend(&body_, " after ", names_[first->result()]);
    for (const auto& region : node.regions()) {
      body_ += " {\n";
      PrintBody(*region, indent + "  ");
      absl::StrAppend(&body_, indent, "}");
    }
    PrintTypes(node.results());
    PrintShard(*node.result());
    body_ += "\n";
  }

  void PrintTypes(absl::Span<Value* const> values) {
    absl::StrAppend(&body_, " : ",
                    absl::StrJoin(values, ", ", [&](std::string* out, const Value* value) {
                      *out += value->type().ToString();
                      if (value->layout())
                        *out += value->layout()->ToString(MeshName(value->layout()->mesh));
                      if (value->offloaded()) *out += " offloaded";
                    }));
  }

  void PrintComments(const Value& value) {
    if (!commentary_ || &value.graph() != &root_) return;
    for (const std::string& line : commentary_(value))
      absl::StrAppend(&body_, "# ", names_[&value], ": ", absl::Utf8SafeCEscape(line), "\n");
  }

  void PrintShard(const Value& value) {
    const Shape shard = value.LargestShard();
    if (shard != value.shape()) absl::StrAppend(&body_, "  # shard ", ShapeToString(shard));
  }

  std::string MeshName(const Mesh& mesh) {
    if (mesh == root_.mesh()) return "";
    const size_t index = std::ranges::find(meshes_, mesh) - meshes_.begin();
    if (index == meshes_.size()) meshes_.push_back(mesh);
    return absl::StrCat("m", index);
  }

  // A name goes to the first value that wants it. The others are numbered.
  void AssignNames(const Graph& graph) {
    absl::flat_hash_set<std::string> taken;
    graph.ForEachValue([&](const Value& value) {
      const std::string& name = value.name();
      if (name.empty() || !taken.insert(name).second) return;
      names_[&value] = absl::StrCat("%", autograd::IsPlainName(name) ? name : Quoted(name));
    });
    int64_t number = 0;
    graph.ForEachValue([&](const Value& value) {
      if (names_.contains(&value)) return;
      while (taken.contains(absl::StrCat(number))) ++number;
      names_[&value] = absl::StrCat("%", number++);
    });
  }

  std::string NamesOf(absl::Span<Value* const> values) {
    return absl::StrJoin(values, ", ",
                         [&](std::string* out, const Value* value) { *out += names_[value]; });
  }

  const Graph& root_;
  const Commentary& commentary_;
  std::string body_;
  std::vector<Mesh> meshes_;
  absl::flat_hash_map<const Value*, std::string> names_;
};

}  // namespace

std::string ToText(const Graph& graph, const Commentary& commentary) {
  return Printer(graph, commentary).Print();
}

}  // namespace weft
