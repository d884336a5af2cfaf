// Ops that rearrange, cut, join or reduce along axes.
#include "autograd/ops/shapes.h"

#include <numeric>

#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

// Matches runs of operand axes with runs of result axes that have as many elements: [6,4] to
// [2,3,4] pairs 6 with 2,3 and 4 with 4. Only the first axis of a run can stay split. If the two
// first extents differ, the number of pieces must divide both.
const RuleRegistration kReshape({"reshape"}, [](const Node& node) {
  const Shape& from = node.operand(0)->shape();
  const Shape& to = node.result()->shape();
  Clause clause =
      Clause::Of({std::string(from.size(), kWholeAxis)}, {std::string(to.size(), kWholeAxis)});
  for (size_t i = 0, j = 0; NumElements(from) > 0 && i < from.size() && j < to.size();) {
    if ((from[i] == 1) != (to[j] == 1)) {
      ++(from[i] == 1 ? i : j);
      continue;
    }
    const char letter = Letters(1, static_cast<int>(i))[0];
    clause.operands[0].factors[i] = clause.results[0].factors[j] = letter;
    if (from[i] != to[j]) clause.divisors.emplace_back(letter, std::gcd(from[i], to[j]));
    for (int64_t before = from[i++], after = to[j++]; before != after;) {
      if (before < after) {
        before *= from[i++];
      } else {
        after *= to[j++];
      }
    }
  }
  return Rule{std::move(clause).MovesElements()};
});

const RuleRegistration kTranspose({"transpose"}, [](const Node& node) {
  const int rank = node.result()->rank();
  std::string permuted;
  for (const int64_t axis : node.attr<Shape>("permutation"))
    permuted += Letters(1, WrapAxis(axis, rank));
  return Rule{Clause::Of({Letters(rank)}, {permuted}).MovesElements()};
});

std::string DropWholeAxes(std::string letters) {
  std::erase(letters, kWholeAxis);
  return letters;
}

const RuleRegistration kNewAxis({"unsqueeze", "stack"}, [](const Node& node) {
  const std::string result = WholeAlong(node.result()->rank(), node.attr<int64_t>("axis"));
  return Rule{Clause::Of(std::vector(node.num_operands(), DropWholeAxes(result)), {result})
                  .MovesElements()};
});

const RuleRegistration kSelect({"select"}, [](const Node& node) {
  const std::string operand = WholeAlong(node.operand(0)->rank(), node.attr<int64_t>("axis"));
  return Rule{Clause::Of({operand}, {DropWholeAxes(operand)}).MovesElements()};
});

Rule AllAlike(const Node& node, const std::string& letters) {
  return {Clause::Of(std::vector(node.num_operands(), letters),
                     std::vector(node.num_results(), letters))
              .MovesElements()};
}

const RuleRegistration kAlongAxis({"concat", "split"}, [](const Node& node) {
  return AllAlike(node, WholeAlong(node.result()->rank(), node.attr<int64_t>("axis")));
});

const RuleRegistration kSlices({"slice", "slice_scatter"}, [](const Node& node) {
  const Value& whole = *node.operand(0);
  const SliceRange range = SliceRangeOf(node);
  const bool takes_all = range.count == whole.shape()[range.axis];
  return AllAlike(node, takes_all ? Letters(whole.rank()) : WholeAlong(whole.rank(), range.axis));
});

// Every rank has every slot, since any may be chosen at run time.
const RuleRegistration kArrays({"array_read", "array_write"}, [](const Node& node) {
  const std::string array = WholeAlong(node.operand(0)->rank(), 0);
  const std::string slot = array.substr(1);
  return Rule{node.Is("array_read") ? Clause::Of({array}, {slot}).LinearIn({{0}})
                                    : Clause::Of({array, "", slot}, {array}).LinearIn({{0, 2}})};
});

const RuleRegistration kReductions(
    {"reduce_sum", "reduce_max", "reduce_min", "reduce_logsumexp"}, [](const Node& node) {
      const int rank = node.operand(0)->rank();
      std::string result = Letters(rank);
      for (const int64_t axis : node.attr<Shape>("axes")) result[WrapAxis(axis, rank)] = kWholeAxis;
      Clause clause = Clause::Of({Letters(rank)},
                                 {node.attr<bool>("keep_dims") ? result : DropWholeAxes(result)});
      clause.linear_over = ReductionFromName(node.op().name.substr(sizeof("reduce")));
      clause.results[0].reduction = *clause.linear_over;
      return Rule{std::move(clause).LinearIn({{0}})};
    });

}  // namespace
}  // namespace weft::sharding
