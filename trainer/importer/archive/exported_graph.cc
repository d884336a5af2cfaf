#include "trainer/importer/archive/exported_graph.h"

#include <algorithm>
#include <cmath>
#include <optional>
#include <string_view>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"

namespace weft::trainer {
namespace {

constexpr size_t kMostAxes = 12;
constexpr double kMostElements = 0x1p48;

// The schema writes a union as an object with one member.
std::pair<std::string_view, const Json&> CaseOf(const Json& json) {
  if (json.object() == nullptr || json.object()->size() != 1) return {"", json};
  return {json.object()->front().first, json.object()->front().second};
}

// A number, or a symbolic one's example value. Infinities and NaN are written as strings.
std::optional<double> NumberOf(const Json& json) {
  if (json.boolean()) return *json.boolean() ? 1 : 0;
  if (double number = 0; json.string() != nullptr && absl::SimpleAtod(*json.string(), &number))
    return number;
  if (json.object() == nullptr) return json.number();
  const auto [name, value] = CaseOf(json);
  if (name.empty()) return std::nullopt;
  return NumberOf(name == "as_expr" ? FieldOf(value, "hint") : value);
}

std::string NameOf(const Json& tensor) {
  const Json* wrapped = tensor.Find("as_tensor");
  return std::string(TextField(wrapped != nullptr ? *wrapped : tensor, "name"));
}

// The last of "key,name,class;key,name,class".
std::string InnermostModule(std::string_view stack) {
  const std::vector<std::string_view> parts =
      absl::StrSplit(stack.substr(stack.rfind(';') + 1), ',');
  return parts.size() < 3 ? "" : std::string(parts[parts.size() - 2]);
}

// Guesses whether a node came from a torch.autograd.Function. Its stack trace has a frame named
// `forward` for each enclosing module, so one more suggests a Function. A direct call of
// `.forward(` would add one too, and rules the guess out.
bool IsInFunction(std::string_view trace, std::string_view modules) {
  const std::vector<std::string_view> frames = absl::StrSplit(trace, ", in forward\n");
  return !modules.empty() && std::ssize(frames) - 1 > std::ranges::count(modules, ';') + 1 &&
         !absl::StrContains(trace, ".forward(");
}

NodeSource SourceOf(const Json& metadata) {
  const std::string_view trace = TextField(metadata, "stack_trace");
  const std::string_view functions = TextField(metadata, "source_fn_stack");  // Only if strict.
  return {.in_function =
              functions.empty() && IsInFunction(trace, TextField(metadata, "nn_module_stack")),
          .in_strict_function = absl::StrContains(functions, "autograd.Function"),
          .in_reentrant_checkpoint = absl::StrContains(trace, "outputs = run_function(*args)"),
          .was_under_no_grad =
              TextField(metadata, "torch_fn").starts_with("wrap_with_set_grad_enabled"),
          // Its trace is then one line, such as "mul_ = torch.ops.aten.mul_.Tensor(x, 2)".
          .was_in_place = absl::StrContains(trace.substr(0, trace.find('(')), "_.")};
}

// run_decompositions() writes `detach` as `alias`, which would pass the gradient.
bool WasDetach(const Json& metadata) {
  return TextField(metadata, "torch_fn").starts_with("detach") ||
         absl::StrContains(TextField(metadata, "stack_trace"), "torch.ops.aten.detach");
}

class GraphParser {
 public:
  GraphParser(const Json& json, int64_t& nodes_seen) : json_(json), nodes_seen_(nodes_seen) {
    for (const char* table : {"sym_int_values", "sym_float_values", "sym_bool_values"}) {
      const Json::Object* symbols = FieldOf(json, table).object();
      if (symbols == nullptr) continue;
      for (const auto& [name, value] : *symbols) symbols_[name] = NumberOf(value);
    }
  }

  absl::StatusOr<ExportedGraph> Parse() {
    const Json::Object* tensors = FieldOf(json_, "tensor_values").object();
    if (tensors == nullptr) return InvalidArgument("has no graph");
    nodes_seen_ += std::ssize(ListField(json_, "nodes"));
    if (nodes_seen_ > kMostExportedNodes)
      return InvalidArgument("has over ", kMostExportedNodes, " nodes");
    ExportedGraph graph = {TensorNames(json_, "inputs"), TensorNames(json_, "outputs")};
    for (const auto& [name, json] : *tensors) {
      absl::StatusOr<TensorMeta> meta = ParseTensorMeta(json);
      if (!meta.ok()) return WithContext(meta.status(), Json(name).Brief());
      graph.tensors[name] = *std::move(meta);
    }
    for (const Json& json : ListField(json_, "nodes")) {
      WEFT_ASSIGN_OR_RETURN(graph.nodes.emplace_back(), ParseNode(json));
    }
    return graph;
  }

 private:
  static std::vector<std::string> TensorNames(const Json& owner, std::string_view list) {
    std::vector<std::string> names;
    for (const Json& argument : ListField(owner, list)) {
      const auto [kind, value] = CaseOf(argument);
      if (kind == "as_tensors" && value.array() != nullptr) {
        std::ranges::transform(*value.array(), std::back_inserter(names), NameOf);
      } else {
        names.push_back(kind == "as_tensor" ? NameOf(value) : "");
      }
    }
    return names;
  }

  absl::StatusOr<ExportedNode> ParseNode(const Json& json) {
    const Json& metadata = FieldOf(json, "metadata");
    ExportedNode node = {.results = TensorNames(json, "outputs"),
                         .module = InnermostModule(TextField(metadata, "nn_module_stack")),
                         .source = SourceOf(metadata)};
    std::string_view target = absl::StripPrefix(TextField(json, "target"), "torch.ops.");
    if (std::ranges::count(target, '.') == 2) {
      node.overload = target.substr(target.rfind('.') + 1);
      if (node.overload == "default") node.overload.clear();
      target = target.substr(0, target.rfind('.'));
    }
    node.target = target == "aten.alias" && WasDetach(metadata) ? "aten.detach" : target;
    for (const Json& input : ListField(json, "inputs")) {
      WEFT_ASSIGN_OR_RETURN(node.arguments.emplace_back(), ParseArgument(FieldOf(input, "arg")));
      node.arguments.back().name = TextField(input, "name");
    }
    return node;
  }

  absl::StatusOr<ExportedArgument> ParseArgument(const Json& json) {
    using Kind = ExportedArgument::Kind;
    const auto [name, value] = CaseOf(json);
    std::string_view type = absl::StripPrefix(name, "as_");
    for (const char* prefix : {"sym_", "optional_"}) absl::ConsumePrefix(&type, prefix);
    const bool is_list = value.array() != nullptr && absl::ConsumeSuffix(&type, "s");
    const absl::Span<const Json> items = is_list ? *value.array() : absl::MakeConstSpan(&value, 1);

    ExportedArgument argument = {.kind = Kind::kOther};
    if (type == "none" || value.Find("as_none") != nullptr) {
      argument.kind = Kind::kNone;
    } else if (type == "tensor") {
      argument.kind = is_list ? Kind::kTensors : Kind::kTensor;
      std::ranges::transform(items, std::back_inserter(argument.tensors), NameOf);
    } else if (type == "int" || type == "float" || type == "bool") {
      argument.kind = is_list ? Kind::kNumbers : Kind::kNumber;
      argument.number_type = type == "int"     ? DType::kI32
                             : type == "float" ? DType::kF32
                                               : DType::kBool;
      for (const Json& item : items) {
        const std::optional<double> number = ValueOf(item);
        if (!number) argument.kind = Kind::kFromData;
        argument.numbers.push_back(number.value_or(1));
      }
    } else if (type == "string" && value.string() != nullptr) {
      argument.kind = Kind::kText;
      argument.text = *value.string();
    } else if (type == "graph") {
      WEFT_ASSIGN_OR_RETURN(ExportedGraph graph,
                            GraphParser(FieldOf(value, "graph"), nodes_seen_).Parse());
      argument.kind = Kind::kGraph;
      argument.graph = std::make_shared<ExportedGraph>(std::move(graph));
    }
    return argument;
  }

  std::optional<double> ValueOf(const Json& number) const {
    const std::string_view symbol = TextField(number, "as_name");
    if (symbol.empty()) return NumberOf(number);
    const auto found = symbols_.find(symbol);
    return found == symbols_.end() ? std::nullopt : found->second;
  }

  const Json& json_;
  int64_t& nodes_seen_;
  absl::flat_hash_map<std::string, std::optional<double>> symbols_;
};

}  // namespace

absl::StatusOr<TensorMeta> ParseTensorMeta(const Json& json) {
  constexpr int64_t kStridedLayout = 7;
  const int64_t code = FieldOf(json, "dtype").integer().value_or(0);
  const bool is_supported = ((code >= 1 && code <= 8) || code == 12 || code == 13) &&
                            FieldOf(json, "layout").integer() == kStridedLayout;
  TensorMeta meta = {.scalar_type = static_cast<ScalarType>(is_supported ? code : 0),
                     .requires_grad = FlagField(json, "requires_grad")};
  bool is_in_range = true;
  const auto count = [&](const Json& size) -> int64_t {
    const std::optional<double> number = NumberOf(size);
    if (!number) return 1;
    is_in_range &= *number >= 0 && *number <= kMostElements;
    return is_in_range ? static_cast<int64_t>(*number) : 1;
  };
  double elements = 1;
  for (const Json& size : ListField(json, "sizes")) {
    meta.depends_on_data |= !NumberOf(size);
    elements *= std::max<double>(static_cast<double>(meta.sizes.emplace_back(count(size))), 1);
  }
  std::ranges::transform(ListField(json, "strides"), std::back_inserter(meta.strides), count);
  meta.offset = count(FieldOf(json, "storage_offset"));
  if (!is_in_range || elements > kMostElements || meta.sizes.size() > kMostAxes)
    return InvalidArgument("a tensor may have up to ", kMostAxes, " axes and 2^48 elements");
  if (meta.strides.size() != meta.sizes.size()) meta.strides = RowMajorStrides(meta.sizes);
  return meta;
}

absl::StatusOr<ExportedGraph> ParseExportedGraph(const Json& json) {
  int64_t nodes_seen = 0;
  return GraphParser(json, nodes_seen).Parse();
}

}  // namespace weft::trainer
