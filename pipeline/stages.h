// Divides a model's forward pass into pipeline stages. Gradients and updates later take the stage
// of the node that they come from. With two stages, and a head that costs as much as two blocks:
//
//   embedding  block0  block1  block2     block3  head
//   '----------- stage 0 -----------'     '- stage 1 -'
#pragma once

#include <functional>
#include <vector>

#include "autograd/analysis/cost_model.h"
#include "autograd/passes/pass.h"

namespace weft {

// "cut-stages": gives stages to a graph that has no stage marks. `placement` has the rank of each
// stage. The cuts balance the time of the ranks and of the stages, and fall where few values cross:
// in a transformer, before an attention block or an MLP. A model that is too small leaves some
// stages empty. `trained` says which parameters will get a gradient. `costs` must outlive the pass.
Pass CutStagesPass(std::vector<int> placement, const CostModel& costs,
                   std::function<bool(const Value&)> trained);

// "check-stages": if the graph has stage marks, checks that the highest is `stages` - 1 and that no
// node reads from a later stage.
Pass CheckStagesPass(int stages);

}  // namespace weft
