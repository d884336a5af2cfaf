#include "sharding/apply_rule.h"

#include <algorithm>
#include <limits>
#include <map>

#include "sharding/reshard.h"

namespace weft {
namespace {

// Resharding a parameter costs three transfers: for forward, for backward, and of its gradient.
constexpr double kParameterMoves = 3;
// Bounds the search for a node with many operands, such as a concat.
constexpr size_t kMaxProposals = 8;

// The cuts that each letter of the rule has been given so far. No two overlap.
using Assignment = std::map<char, Cuts>;

// An operand or result in a clause, with the layout that it has so far.
struct ClauseTensor {
  const Term* term;
  const Value* value;
  const Layout* given;
  bool is_result;
};

class ClauseSolver {
 public:
  ClauseSolver(const Clause& clause, const Node& node, const NodeLayouts& given,
               KeepPartial keep_partial, bool only_clause)
      : clause_(clause),
        mesh_(given.results[0].mesh),
        keep_partial_(keep_partial),
        only_clause_(only_clause) {
    for (const Term& term : clause.operands) {
      tensors_.push_back({&term, node.operand(term.index), &given.operands[term.index], false});
    }
    for (const Term& term : clause.results) {
      tensors_.push_back({&term, node.result(term.index), &given.results[term.index], true});
    }
  }

  // Each tensor proposes an assignment that keeps its own splits. The cheapest wins, or the first
  // of several.
  void Solve(NodeLayouts& chosen) const {
    std::vector<Assignment> candidates;
    const auto propose = [&](const ClauseTensor& proposer, bool pin_whole_axes) {
      Assignment assignment;
      Assign(proposer, pin_whole_axes, assignment);
      for (const ClauseTensor& tensor : tensors_) Assign(tensor, false, assignment);
      std::erase_if(assignment, [](const auto& factor) { return factor.second.empty(); });
      if (candidates.size() < kMaxProposals &&
          std::ranges::find(candidates, assignment) == candidates.end()) {
        candidates.push_back(std::move(assignment));
      }
    };
    for (size_t i = 0; i < tensors_.size(); ++i) {
      if (i < kMaxProposals || i == clause_.operands.size())
        propose(tensors_[i], tensors_[i].is_result);
    }
    std::vector<Layout> best;
    double least = std::numeric_limits<double>::infinity();
    for (const Assignment& assignment : candidates) {
      std::vector<Layout> layouts = LayoutsUnder(assignment);
      const double cost = candidates.size() == 1 ? 0 : Cost(layouts);
      if (cost >= least) continue;
      least = cost;
      best = std::move(layouts);
    }
    for (size_t i = 0; i < tensors_.size(); ++i) {
      (tensors_[i].is_result ? chosen.results : chosen.operands)[tensors_[i].term->index] =
          std::move(best[i]);
    }
  }

 private:
  // Gives each of the tensor's letters that has no cuts yet as many of the tensor's cuts as fit.
  void Assign(const ClauseTensor& tensor, bool pin_whole_axes, Assignment& assignment) const {
    if (tensor.given->mesh != mesh_) return;
    for (size_t axis = 0; axis < tensor.given->axes.size(); ++axis) {
      const char factor = tensor.term->factors[axis];
      const AxisLayout& wanted = tensor.given->axes[axis];
      if (factor == kWholeAxis || wanted.unknown || assignment.contains(factor)) continue;
      Cuts cuts;
      for (const Cut& cut : wanted.cuts) {
        if (IsTaken(assignment, cut) || !Divides(factor, NumPieces(cuts) * cut.pieces)) break;
        cuts.push_back(cut);
      }
      if (!cuts.empty() || pin_whole_axes) assignment[factor] = std::move(cuts);
    }
  }

  bool IsTaken(const Assignment& assignment, const Cut& cut) const {
    // A node runs either once or once per microbatch. That holds for all its clauses together, so
    // one of several may not take the microbatch axis.
    if (!only_clause_ && IsMicrobatchCut(mesh_, cut)) return true;
    return std::ranges::any_of(assignment,
                               [&](const auto& factor) { return Overlaps(factor.second, cut); });
  }

  bool Divides(char factor, int64_t pieces) const {
    return std::ranges::none_of(clause_.divisors, [&](const auto& divisor) {
      return divisor.first == factor && divisor.second % pieces != 0;
    });
  }

  // One for each tensor.
  std::vector<Layout> LayoutsUnder(const Assignment& assignment) const {
    std::vector<Layout> layouts;
    for (const ClauseTensor& tensor : tensors_) {
      Layout& layout = layouts.emplace_back(Layout::Replicated(mesh_, tensor.value->rank()));
      for (const auto& [factor, cuts] : assignment) {
        if (const size_t axis = tensor.term->factors.find(factor); axis != std::string::npos) {
          layout.axes[axis].cuts = cuts;
        } else if (tensor.is_result) {
          layout.partial.insert(layout.partial.end(), cuts.begin(), cuts.end());
          layout.reduction = tensor.term->reduction;
        }
      }
    }
    for (const std::vector<int>& set : clause_.linear) PassPartials(set, assignment, layouts);
    for (size_t i = 0; i < clause_.operands.size(); ++i) {
      if (clause_.operands[i].addend) layouts[i].partial = layouts.back().partial;
    }
    return layouts;
  }

  // Leaves the operands in `set` partial where that spares a collective.
  void PassPartials(const std::vector<int>& set, const Assignment& assignment,
                    std::vector<Layout>& layouts) const {
    const size_t first_result = clause_.operands.size();
    std::vector<std::pair<Cut, Reduction>> tried;
    for (const int proposer : set) {
      const Layout& given = *tensors_[proposer].given;
      if (given.mesh != mesh_ || given.reduction != clause_.linear_over.value_or(given.reduction))
        continue;
      for (const Cut& cut : given.partial) {
        if (std::ranges::count(tried, std::pair(cut, given.reduction)) > 0) continue;
        tried.emplace_back(cut, given.reduction);
        const Layout& result = layouts[first_result];
        if (IsTaken(assignment, cut) || Overlaps(result.partial, cut)) continue;
        if (!result.partial.empty() && result.reduction != given.reduction) continue;
        // The others of the set are made partial too, which takes no transfer.
        if (std::ranges::none_of(
                set, [&](int i) { return MayStayPartial(tensors_[i], cut, given.reduction); }))
          continue;
        const auto make_partial = [&](size_t i) {
          layouts[i].partial.push_back(cut);
          layouts[i].reduction = given.reduction;
        };
        std::ranges::for_each(set, make_partial);
        for (size_t i = first_result; i < layouts.size(); ++i) make_partial(i);
      }
    }
  }

  bool MayStayPartial(const ClauseTensor& operand, const Cut& cut, Reduction reduction) const {
    const Layout& given = *operand.given;
    return given.mesh == mesh_ && given.reduction == reduction && Has(given.partial, cut) &&
           std::ranges::all_of(clause_.results, [&](const Term& result) {
             return keep_partial_(*operand.term, result, cut);
           });
  }

  double Cost(const std::vector<Layout>& layouts) const {
    double cost = 0;
    for (size_t i = 0; i < tensors_.size(); ++i) {
      const ClauseTensor& tensor = tensors_[i];
      const Layout given = FillUnknownAxes(*tensor.given, layouts[i]);
      // A partial result is charged for its reduction, which some later node will need.
      cost += tensor.is_result ? ReshardCost(tensor.value->type(), layouts[i], given.Reduced())
                               : ReshardCost(tensor.value->type(), given, layouts[i]) *
                                     (tensor.value->persistent() ? kParameterMoves : 1);
    }
    return cost;
  }

  // `given`, with its unknown axes as in `wanted` where they can be.
  static Layout FillUnknownAxes(Layout given, const Layout& wanted) {
    for (size_t axis = 0; axis < given.axes.size(); ++axis) {
      if (!std::exchange(given.axes[axis].unknown, false) || given.mesh != wanted.mesh) continue;
      for (const Cut& cut : wanted.axes[axis].cuts) {
        if (Overlaps(given.AllCuts(), cut) || Overlaps(given.partial, cut)) break;
        given.axes[axis].cuts.push_back(cut);
      }
    }
    return given;
  }

  const Clause& clause_;
  const Mesh& mesh_;
  KeepPartial keep_partial_;
  bool only_clause_;
  std::vector<ClauseTensor> tensors_;  // Operands, then results.
};

}  // namespace

NodeLayouts ApplyRule(const Rule& rule, const Node& node, const NodeLayouts& given,
                      KeepPartial keep_partial) {
  NodeLayouts chosen = {.results = std::vector<Layout>(node.num_results())};
  for (const Value* operand : node.operands()) {
    chosen.operands.push_back(Layout::Replicated(given.results[0].mesh, operand->rank()));
  }
  for (const Clause& clause : rule) {
    ClauseSolver(clause, node, given, keep_partial, rule.size() == 1).Solve(chosen);
  }
  return chosen;
}

NodeLayouts ApplyRule(const Node& node, const NodeLayouts& given) {
  return ApplyRule(RuleFor(node), node, given,
                   [](const Term&, const Term&, const Cut&) { return true; });
}

}  // namespace weft
