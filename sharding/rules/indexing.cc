// Gather, scatter, running sums and sorting.
#include "autograd/ops/indexing.h"

#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

// The letters of a gather or a scatter. `listed` has an element for each index, and `indexed` is
// what the indices point into. The indexed axis has a letter of its own.
struct IndexingLetters {
  std::string listed, indices, indexed;

  IndexingLetters(const Node& node, const Value& listed_value, const Value& indexed_value)
      : listed(Letters(listed_value.rank())),
        indices(BroadcastLetters(node.operand(1)->shape(), listed_value.shape())),
        indexed(BroadcastLetters(indexed_value.shape(), listed_value.shape())) {
    // Bools have no partial sums.
    indexed[IndexedAxis(node)] =
        indexed_value.dtype() == DType::kBool ? kWholeAxis : Letters(1, listed_value.rank())[0];
  }
};

// If the indexed axis is split, the result is a partial sum: each rank gives what it holds.
const RuleRegistration kGather({"gather"}, [](const Node& node) {
  const IndexingLetters letters(node, *node.result(), *node.operand(0));
  return Rule{Clause::Of({letters.indexed, letters.indices}, {letters.listed}).LinearIn({{0}})};
});

const RuleRegistration kScatter({"scatter"}, [](const Node& node) {
  const IndexingLetters letters(node, *node.operand(0), *node.result());
  Clause clause = Clause::Of({letters.listed, letters.indices}, {letters.indexed});
  clause.linear_over = clause.results[0].reduction = ScatterReduction(node);
  return Rule{std::move(clause).LinearIn({{0}})};
});

Clause AlongWholeAxis(const Node& node) {
  const std::string letters = WholeAlong(node.result()->rank(), IndexedAxis(node));
  return Clause::Of({letters}, {letters});
}

const RuleRegistration kCumSum({"cumsum"}, [](const Node& node) {
  return Rule{AlongWholeAxis(node).LinearIn({{0}})};
});

const RuleRegistration kArgSort({"argsort"},
                                [](const Node& node) { return Rule{AlongWholeAxis(node)}; });

}  // namespace
}  // namespace weft::sharding
