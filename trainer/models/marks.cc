#include "trainer/models/marks.h"

#include <string>

#include "autograd/ops/ops.h"

namespace weft::trainer {
namespace {

// Into how many pieces tp splits the key heads. The ranks that share a piece divide its query
// heads. The best choice gives the busiest rank the fewest heads, and then makes the fewest copies
// of the keys.
int64_t KeyHeadPieces(const ModelConfig& config, int64_t tp) {
  const auto busiest = [&](int64_t pieces) {
    return CeilDiv(config.kv_heads, pieces) * CeilDiv(config.heads / config.kv_heads, tp / pieces);
  };
  int64_t best = tp;
  for (int64_t pieces = tp - 1; pieces >= 1; --pieces) {
    if (tp % pieces == 0 && busiest(pieces) < busiest(best)) best = pieces;
  }
  return best;
}

Layout WithCuts(Layout layout, int first, const Cuts& cuts) {
  for (int i = 0; i < std::ssize(cuts) && first + i < std::ssize(layout.axes); ++i) {
    if (cuts[i].pieces > 1) layout.axes[first + i].cuts = {cuts[i]};
  }
  return layout;
}

}  // namespace

Marks::Marks(const ModelConfig& config, const ModelLayout& layout)
    : mesh_({{std::string(kDataAxis), layout.dp}, {"cp", layout.cp}, {"tp", layout.tp}}),
      sequence_parallel_(layout.sequence_parallel),
      dp_(Cut::Along(mesh_, 0)),
      cp_(Cut::Along(mesh_, 1)),
      tp_(Cut::Along(mesh_, 2)) {
  const int64_t pieces = KeyHeadPieces(config, layout.tp);
  key_heads_ = {tp_.axis, pieces, layout.tp / pieces};
  groups_ = {tp_.axis, layout.tp / pieces, 1};
}

Tensor Marks::Batch(Tensor ids) const { return Mark(ids, {mesh_, {{{dp_}}, {{cp_}}}}); }

Tensor Marks::Weight(Tensor weight, int first, const Cuts& cuts) const {
  return Mark(weight, WithCuts(Layout::Replicated(mesh_, weight.rank()), first, cuts));
}

Tensor Marks::Heads(Tensor x, int first, const Cuts& cuts) const {
  Layout layout = Activation();
  layout.axes.resize(x.rank());
  return Mark(x, WithCuts(layout, first, cuts));
}

Tensor Marks::Residual(Tensor x) const {
  Layout layout = Activation();
  if (sequence_parallel_) layout.axes[1].cuts.push_back(tp_);
  return Mark(x, layout);
}

Tensor Marks::BlockInput(Tensor x) const { return Reshard(x, Activation()); }

Tensor Marks::BlockOutput(Tensor y, const Cuts& shared_over) const {
  Layout layout = Activation();
  for (const Cut& cut : shared_over) {
    if (cut.pieces > 1) layout.partial.push_back(cut);
  }
  return Mark(y, layout);
}

}  // namespace weft::trainer
