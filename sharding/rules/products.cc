// Matrix products and table lookups.
#include <utility>

#include "autograd/ops/shapes.h"
#include "sharding/rules/support.h"

namespace weft::sharding {
namespace {

const RuleRegistration kMatMul({"matmul"}, [](const Node& node) {
  const ProductShape shape =
      ProductShapeOf(node, node.operand(0)->shape(), node.operand(1)->shape());
  int used = 0;
  const auto new_letters = [&](const Shape& axes) {
    const int count = static_cast<int>(axes.size());
    return Letters(count, std::exchange(used, used + count));
  };
  const std::string batch = new_letters(shape.batch);
  const std::string m = new_letters(shape.m);
  const std::string k = new_letters(shape.k);
  const std::string n = new_letters(shape.n);
  return Rule{Clause::Of({batch + (node.attr<bool>("transpose_a") ? k + m : m + k),
                          batch + (node.attr<bool>("transpose_b") ? n + k : k + n)},
                         {batch + m + n})
                  .LinearIn({{0}, {1}})};
});

struct LookupLetters {
  std::string table, ids, looked_up;

  LookupLetters(int table_rank, int ids_rank)
      : table(Letters(table_rank)),
        ids(Letters(ids_rank, table_rank)),
        looked_up(ids + table.substr(1)) {}
};

// The result lacks the letter of the table's rows. So if those are split it is a partial sum, to
// which each rank contributes the rows that it holds.
const RuleRegistration kEmbedding({"embedding"}, [](const Node& node) {
  const LookupLetters letters(node.operand(0)->rank(), node.operand(1)->rank());
  return Rule{Clause::Of({letters.table, letters.ids}, {letters.looked_up}).LinearIn({{0}})};
});

const RuleRegistration kEmbeddingGrad({"embedding_grad"}, [](const Node& node) {
  const LookupLetters letters(node.result()->rank(), node.operand(1)->rank());
  return Rule{Clause::Of({letters.looked_up, letters.ids}, {letters.table}).LinearIn({{0}})};
});

}  // namespace
}  // namespace weft::sharding
