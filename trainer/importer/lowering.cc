#include "trainer/importer/lowering.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "autograd/ops/functions.h"
#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"
#include "trainer/importer/lost_gradients.h"

namespace weft::trainer {
namespace {

using SharedTensor = std::shared_ptr<ProgramTensor>;

// Reading a view recurses through its bases.
constexpr int kMostNestedViews = 1000;

std::string FullName(const ExportedNode& node) {
  return absl::StrCat(node.target, node.overload.empty() ? "" : ".", node.overload);
}

// "aten.add" for "aten.add_", and "aten.__and__" for "aten.__iand__". Absent for any other op.
std::optional<std::string> OutOfPlaceName(std::string_view target) {
  if (absl::ConsumePrefix(&target, "aten.__i")) return absl::StrCat("aten.__", target);
  if (target.ends_with("__") || !absl::ConsumeSuffix(&target, "_")) return std::nullopt;
  return std::string(target);
}

std::string ModuleName(const ExportedNode& node) {
  return node.module.empty() ? "the top module" : node.module;
}

// Weft keeps every integer in 32 bits, so one of fewer has to be wrapped around.
Tensor InTypeOf(const TensorMeta& meta, Tensor x) {
  x = Converted(x, meta.type().dtype);
  if (x.dtype() != DType::kI32 || ScalarBytes(meta.scalar_type) >= 4) return x;
  const double count = ScalarBytes(meta.scalar_type) == 1 ? 0x1p8 : 0x1p16;
  const double least = meta.scalar_type == ScalarType::kUint8 ? 0 : -count / 2;
  return BitAnd(x - least, ScalarLike(x, count - 1)) + least;
}

// Lowers one graph: the program's, or that of a region in it.
class GraphLowering {
 public:
  GraphLowering(const ExportedGraph& exported, ProgramTensors& tensors, Graph& graph,
                Refusals& refusals, DataChecks& checks, bool tracks_gradients)
      : exported_(exported),
        tensors_(tensors),
        graph_(graph),
        refusals_(refusals),
        checks_(checks),
        region_tracks_gradients_(tracks_gradients) {}

  absl::Status Run() {
    for (const ExportedNode& node : exported_.nodes) {
      WEFT_RETURN_IF_ERROR(WithContext(CheckNames(node), Json(FullName(node)).Brief()));
      // A node that gives only numbers computes sizes, whose values the program records.
      if (!node.results.empty() && std::ranges::all_of(node.results, &std::string::empty) &&
          (!node.target.starts_with("aten.") || !OutOfPlaceName(node.target))) {
        continue;
      }
      if (node.target == "higher_order.wrap_with_set_grad_enabled" ||
          node.target == "higher_order.wrap_with_autocast") {
        WEFT_RETURN_IF_ERROR(Inline(node));
      } else {
        Lower(node);
      }
    }
    return absl::OkStatus();
  }

 private:
  const TensorMeta* MetaOf(const std::string& name) const {
    const auto found = exported_.tensors.find(name);
    return found == exported_.tensors.end() ? nullptr : &found->second;
  }

  absl::Status CheckNames(const ExportedNode& node) const {
    for (const ExportedArgument& argument : node.arguments) {
      for (const std::string& name : argument.tensors) {
        if (!name.empty() && (!tensors_.contains(name) || MetaOf(name) == nullptr))
          return InvalidArgument("reads ", Json(name).Brief(), ", which no node has made");
      }
    }
    for (const std::string& name : node.results) {
      if (!name.empty() && MetaOf(name) == nullptr)
        return InvalidArgument("its result ", Json(name).Brief(), " has no recorded type");
    }
    return absl::OkStatus();
  }

  // The arguments are the region's settings, its graph, and then its inputs. Autocast is left out,
  // since the engine's options choose the precision.
  absl::Status Inline(const ExportedNode& node) {
    const auto region = std::ranges::find_if(
        node.arguments, [](const ExportedArgument& argument) { return argument.graph != nullptr; });
    if (region == node.arguments.end()) return InvalidArgument(node.target, " has no graph");
    const ExportedGraph& body = *region->graph;
    ProgramTensors inner;
    for (size_t i = 0; i < body.inputs.size() && region + i + 1 != node.arguments.end(); ++i) {
      const std::vector<std::string>& given = (region + i + 1)->tensors;
      if (given.size() == 1 && !given[0].empty()) inner[body.inputs[i]] = tensors_.at(given[0]);
    }
    const std::vector<double>& setting = node.arguments[0].numbers;
    const bool tracks_gradients = node.target.ends_with("grad_enabled") && setting.size() == 1
                                      ? setting[0] != 0
                                      : region_tracks_gradients_;
    WEFT_RETURN_IF_ERROR(
        GraphLowering(body, inner, graph_, refusals_, checks_, tracks_gradients).Run());
    for (size_t i = 0; i < std::min(body.outputs.size(), node.results.size()); ++i) {
      const auto output = inner.find(body.outputs[i]);
      if (output != inner.end()) tensors_[node.results[i]] = output->second;
    }
    return absl::OkStatus();
  }

  void Lower(const ExportedNode& node) {
    tracks_gradients_ = region_tracks_gradients_ && !node.source.was_under_no_grad;
    // A builder stops at its first error, so each node has its own.
    Builder builder(&graph_);
    AtenCall::Operands operands;
    for (const ExportedArgument& argument : node.arguments) {
      for (const std::string& name : argument.tensors) {
        if (!name.empty())
          operands[name] = {tensors_.at(name)->Read(builder).value(), MetaOf(name)};
      }
    }
    std::vector<const TensorMeta*> metas;
    metas.reserve(node.results.size());
    for (const std::string& name : node.results) metas.push_back(MetaOf(name));

    size_t bound = 0;
    std::optional<std::string> objection = ObjectionTo(node);
    if (const auto lost = LostGradientOf(node, operands, tracks_gradients_); lost && !objection)
      objection = absl::StrCat(FullName(node), " ", *lost);
    if (!objection) {
      AtenCall call(builder, node, operands, metas);
      bound = Bind(node, call, AtenOpOf(node)->lower(call));
      if (!builder.status().ok()) {
        objection = absl::StrCat(FullName(node), " ", builder.status().message());
        bound = 0;
      } else if (bound < node.results.size()) {
        objection = absl::StrCat(FullName(node), ", for any but its first ", bound, " results");
      }
      for (size_t i = 0; bound > 0 && i < call.ranges().size(); ++i)
        checks_.Add(call.ranges()[i], absl::StrCat(FullName(node), " in ", ModuleName(node)));
    }
    if (objection) Refuse(node, *std::move(objection), operands, bound);
  }

  // What rules the node out before it is lowered. Empty if an earlier node is to blame.
  std::optional<std::string> ObjectionTo(const ExportedNode& node) const {
    const auto any_result = [&](auto test) {
      return std::ranges::any_of(node.results, [&](const std::string& name) {
        return MetaOf(name) != nullptr && test(*MetaOf(name));
      });
    };
    bool follows_unknown_shape = false;
    bool takes_unknown_number = false;
    for (const ExportedArgument& argument : node.arguments) {
      takes_unknown_number |= argument.kind == ExportedArgument::Kind::kFromData;
      for (const std::string& name : argument.tensors)
        follows_unknown_shape |= !name.empty() && MetaOf(name)->depends_on_data;
    }
    const bool is_known = AtenOpOf(node) != nullptr;
    if (follows_unknown_shape) return is_known ? "" : FullName(node);
    if (any_result([](const TensorMeta& meta) { return meta.depends_on_data; }))
      return FullName(node) + ", whose shape depends on the data";
    if (!is_known) return FullName(node);
    if (takes_unknown_number && !node.results.empty())
      return FullName(node) + " with a number that depends on the data, as from .item()";
    // Later results may be PyTorch's own scratch, as the random state of flash attention is.
    const TensorMeta* first = node.results.empty() ? nullptr : MetaOf(node.results[0]);
    if (first != nullptr && first->scalar_type == ScalarType::kUnsupported)
      return FullName(node) + " giving a complex, sparse or 8-bit float tensor";
    return std::nullopt;
  }

  // The tensor that the node's result overwrites, if any.
  SharedTensor DestinationOf(const ExportedNode& node) const {
    for (const ExportedArgument& argument : node.arguments) {
      const bool is_self = &argument == node.arguments.data() && OutOfPlaceName(node.target);
      if ((is_self || argument.name == "out") && argument.tensors.size() == 1 &&
          !argument.tensors[0].empty()) {
        return tensors_.at(argument.tensors[0]);
      }
    }
    return nullptr;
  }

  // Gives the node's results their names, and returns how many there are.
  size_t Bind(const ExportedNode& node, AtenCall& call, const AtenResults& results) {
    call.RefuseUnreadArguments();
    for (const auto& [name, value] : call.writes()) Overwrite(*tensors_.at(name), value);
    const size_t count =
        std::min(std::max(results.tensors.size(), results.views.size()), node.results.size());
    for (size_t i = 0; i < count; ++i) {
      if (node.results[i].empty()) continue;
      const bool is_view = i < results.views.size();
      const Tensor value =
          i < results.tensors.size() ? results.tensors[i] : results.views[i].read(call.Get());
      const TensorType type = call.ResultType(i);
      if (!value || value.shape() != type.shape || (is_view && value.dtype() != type.dtype)) {
        call.Refuse(absl::StrCat("giving ", value.type().ToString(), " where PyTorch has ",
                                 type.ToString()));
      }
      if (!call.builder().status().ok()) return 0;
      tensors_[node.results[i]] = is_view ? ViewOf(node, results.views[i], value)
                                          : NewTensor(node, InTypeOf(call.ResultMeta(i), value));
    }
    return count;
  }

  SharedTensor ViewOf(const ExportedNode& node, const View& view, Tensor value) {
    if (node.arguments.empty() || node.arguments[0].tensors.size() != 1 ||
        tensors_.at(node.arguments[0].tensors[0])->depth() > kMostNestedViews) {
      value.builder().Fail(InvalidArgument("on over ", kMostNestedViews, " nested views"));
      return nullptr;
    }
    SharedTensor base = tensors_.at(node.arguments[0].tensors[0]);
    if (view.is_base) return base;
    auto viewed = std::make_shared<ProgramTensor>(base, view, value.value());
    if (tracks_gradients_) return viewed;
    const View detached = DetachedView();
    return std::make_shared<ProgramTensor>(viewed, detached, detached.read(value).value());
  }

  SharedTensor NewTensor(const ExportedNode& node, Tensor value) {
    if (const SharedTensor destination = DestinationOf(node)) {
      Overwrite(*destination, value);
      return destination;
    }
    return std::make_shared<ProgramTensor>(
        (tracks_gradients_ ? value : DetachedView().read(value)).value());
  }

  void Overwrite(ProgramTensor& tensor, Tensor value) const {
    tensor.Write(tracks_gradients_ ? value : WithGradientOf(tensor.Read(value.builder()), value));
  }

  // Records that Weft cannot lower the node, and gives placeholders to its results from `first` on.
  void Refuse(const ExportedNode& node, std::string what, const AtenCall::Operands& operands,
              size_t first) {
    Refusals::Refusal refusal = {std::move(what), ModuleName(node)};
    for (const auto& [name, operand] : operands) {
      if (operand.value != nullptr) refusal.operands.push_back(operand.value);
    }
    // Some nodes may change a tensor as a side effect: those that are not ATen's, have no result,
    // or work in place. They are reported even if nothing uses their results.
    refusal.always_counts =
        first == 0 &&
        (!node.target.starts_with("aten.") || DestinationOf(node) != nullptr ||
         OutOfPlaceName(node.target) || (node.results.empty() && AtenOpOf(node) == nullptr));
    const size_t number = refusals_.Add(std::move(refusal));
    for (size_t i = first; i < node.results.size(); ++i) {
      const std::string& name = node.results[i];
      if (name.empty()) continue;
      tensors_[name] =
          std::make_shared<ProgramTensor>(refusals_.StandIn(number, MetaOf(name)->type(), graph_));
    }
  }

  const ExportedGraph& exported_;
  ProgramTensors& tensors_;
  Graph& graph_;
  Refusals& refusals_;
  DataChecks& checks_;
  bool region_tracks_gradients_;
  bool tracks_gradients_ = true;  // For the present node.
};

}  // namespace

const AtenOp* AtenOpOf(const ExportedNode& node) {
  const std::string name = OutOfPlaceName(node.target).value_or(node.target);
  const AtenOp* op =
      FindAtenOp(absl::StrCat(name, ".", node.overload.empty() ? "default" : node.overload));
  return op != nullptr ? op : FindAtenOp(name);
}

absl::Status LowerNodes(const ExportedGraph& exported, ProgramTensors& tensors, Graph& graph,
                        Refusals& refusals, DataChecks& checks) {
  return GraphLowering(exported, tensors, graph, refusals, checks, /*tracks_gradients=*/true).Run();
}

}  // namespace weft::trainer
