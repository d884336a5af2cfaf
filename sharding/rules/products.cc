// Matrix products and table lookups.
#include "autograd/ops/shapes.h"
#include "sharding/rules/support.h"

namespace weft {
namespace {

// Hands out runs of unused letters.
class Alphabet {
 public:
  std::string Take(size_t count) {
    used_ += static_cast<int>(count);
    return Letters(static_cast<int>(count), used_ - static_cast<int>(count));
  }

 private:
  int used_ = 0;
};

const RuleRegistration kMatMul({"matmul"}, [](const Node& node) {
  const ProductShape shape =
      ProductShapeOf(node, node.operand(0)->shape(), node.operand(1)->shape());
  Alphabet alphabet;
  const std::string batch = alphabet.Take(shape.batch.size());
  const std::string m = alphabet.Take(shape.m.size());
  const std::string k = alphabet.Take(shape.k.size());
  const std::string n = alphabet.Take(shape.n.size());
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
}  // namespace weft
