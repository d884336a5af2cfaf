// Distances between all pairs of rows.
#include "autograd/ops/indexing.h"
#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/positions.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// From differences and not from a product, which would lose the digits of near pairs.
Tensor AllDistances(AtenCall& c, Tensor from, Tensor to) {
  const Tensor rows = Unsqueeze(from, -2);
  return VectorNorm(rows - Unsqueeze(to, -3), c.Number("p", 2), {-1}, /*keep_dims=*/false);
}

const AtenOps kDistances({
    {"cdist _cdist_forward",
     [](AtenCall& c) {
       c.Ignore({"compute_mode"});
       const Tensor from = c.Float();
       return AllDistances(c, from, c.Float("x2"));
     }},
    {"pdist _pdist_forward",
     [](AtenCall& c) {
       const Tensor all = AllDistances(c, c.Float(), c.Float());
       const Tensor rows = IotaAlong(all, 0);
       const Tensor above_diagonal =
           PositionsOfTrue(Less(rows, IotaAlong(all, 1)), NumElements(c.ResultType().shape));
       return Take(Flattened(all), above_diagonal, 0);
     }},
});

}  // namespace
}  // namespace weft::trainer
