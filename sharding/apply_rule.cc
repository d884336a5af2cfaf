#include "sharding/apply_rule.h"

#include <algorithm>
#include <limits>
#include <map>
#include <optional>

#include "sharding/reshard.h"

namespace weft {
namespace {

// A parameter that moves for forward moves again for backward, and its gradient moves back.
constexpr double kParameterMoves = 3;
// Every tensor of a wide node, such as a concat, could lead. This many are tried.
constexpr size_t kMaxLeaders = 8;

// The cuts of each factor that is settled. No two overlap.
using Assignment = std::map<char, Cuts>;

// A term with what is known of its tensor.
struct Party {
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
      parties_.push_back({&term, node.operand(term.index), &given.operands[term.index], false});
    }
    for (const Term& term : clause.results) {
      parties_.push_back({&term, node.result(term.index), &given.results[term.index], true});
    }
  }

  // Lets each tensor in turn have its way, and takes the cheapest outcome. Ties go to the earlier.
  void Solve(NodeLayouts& chosen) const {
    std::vector<Assignment> candidates;
    const auto propose = [&](const Party& leader, bool pin_whole_axes) {
      Assignment assignment;
      Claim(leader, pin_whole_axes, assignment);
      for (const Party& party : parties_) Claim(party, false, assignment);
      std::erase_if(assignment, [](const auto& factor) { return factor.second.empty(); });
      if (candidates.size() < kMaxLeaders &&
          std::ranges::find(candidates, assignment) == candidates.end()) {
        candidates.push_back(std::move(assignment));
      }
    };
    for (size_t i = 0; i < parties_.size(); ++i) {
      if (i < kMaxLeaders || i == clause_.operands.size())
        propose(parties_[i], parties_[i].is_result);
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
    for (size_t i = 0; i < parties_.size(); ++i) {
      (parties_[i].is_result ? chosen.results : chosen.operands)[parties_[i].term->index] =
          std::move(best[i]);
    }
  }

 private:
  // Settles the party's factors that are still free, with as many of its cuts as fit.
  void Claim(const Party& party, bool pin_whole_axes, Assignment& assignment) const {
    if (party.given->mesh != mesh_) return;
    for (size_t axis = 0; axis < party.given->axes.size(); ++axis) {
      const char factor = party.term->factors[axis];
      const AxisLayout& wish = party.given->axes[axis];
      if (factor == kWholeAxis || wish.unknown || assignment.contains(factor)) continue;
      Cuts cuts;
      for (const Cut& cut : wish.cuts) {
        if (IsTaken(assignment, cut) || !Divides(factor, NumPieces(cuts) * cut.pieces)) break;
        cuts.push_back(cut);
      }
      if (!cuts.empty() || pin_whole_axes) assignment[factor] = std::move(cuts);
    }
  }

  bool IsTaken(const Assignment& assignment, const Cut& cut) const {
    // A node runs either once or for each microbatch, which one clause of several cannot decide.
    if (!only_clause_ && IsMicrobatchCut(mesh_, cut)) return true;
    return std::ranges::any_of(assignment,
                               [&](const auto& factor) { return Overlaps(factor.second, cut); });
  }

  bool Divides(char factor, int64_t pieces) const {
    return std::ranges::none_of(clause_.divisors, [&](const auto& divisor) {
      return divisor.first == factor && divisor.second % pieces != 0;
    });
  }

  // One for each party.
  std::vector<Layout> LayoutsUnder(const Assignment& assignment) const {
    std::vector<Layout> layouts;
    for (const Party& party : parties_) {
      Layout& layout = layouts.emplace_back(Layout::Replicated(mesh_, party.value->rank()));
      for (const auto& [factor, cuts] : assignment) {
        if (const size_t axis = party.term->factors.find(factor); axis != std::string::npos) {
          layout.axes[axis].cuts = cuts;
        } else if (party.is_result) {
          layout.partial.insert(layout.partial.end(), cuts.begin(), cuts.end());
          layout.reduction = party.term->reduction;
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
    for (const int leader : set) {
      const Layout& given = *parties_[leader].given;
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
                set, [&](int i) { return MayStayPartial(parties_[i], cut, given.reduction); }))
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

  bool MayStayPartial(const Party& operand, const Cut& cut, Reduction reduction) const {
    const Layout& given = *operand.given;
    return given.mesh == mesh_ && given.reduction == reduction &&
           std::ranges::find(given.partial, cut) != given.partial.end() &&
           std::ranges::all_of(clause_.results, [&](const Term& result) {
             return keep_partial_(*operand.term, result, cut);
           });
  }

  double Cost(const std::vector<Layout>& layouts) const {
    double cost = 0;
    for (size_t i = 0; i < parties_.size(); ++i) {
      const Party& party = parties_[i];
      const Layout given = Settled(*party.given, layouts[i]);
      // A partial result is charged for its reduction, which some later node will need.
      cost += party.is_result ? ReshardCost(party.value->type(), layouts[i], given.Reduced())
                              : ReshardCost(party.value->type(), given, layouts[i]) *
                                    (party.value->persistent() ? kParameterMoves : 1);
    }
    return cost;
  }

  // `given`, with its unknown axes as in `wanted` where they can be.
  static Layout Settled(Layout given, const Layout& wanted) {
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
  std::vector<Party> parties_;  // Operands, then results.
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
