// Products that run together: either with a common epilogue, or side by side on a shared operand.
#include <algorithm>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/ops/fusion.h"
#include "runtime/cpu/kernel.h"
#include "runtime/cpu/kernels/matmul.h"
#include "runtime/cpu/math/gemm.h"
#include "runtime/cpu/math/microkernel.h"
#include "runtime/cpu/math/tape_runner.h"
#include "runtime/fusion/lower.h"
#include "runtime/plan/plan.h"

namespace weft::runtime {
namespace {

// Which of the fusion's operands is operand `index` of `product`.
int OperandOf(const Node* product, int index) { return product->operand(index)->index(); }

std::vector<GemmShape> ShapesOf(const KernelSetup& setup, absl::Span<const Node* const> products) {
  std::vector<GemmShape> shapes;
  for (const Node* product : products)
    shapes.push_back(GemmShapeOf(*product, setup.operand(OperandOf(product, 0)),
                                 setup.operand(OperandOf(product, 1))));
  return shapes;
}

// Whether the region's results are just its products, and those share their first operand, as the
// projections to q, k and v do.
bool AreSiblings(const Graph& region, absl::Span<const Node* const> products) {
  const auto is_input = [](const Value* x) { return x->producer() == nullptr; };
  return std::ranges::equal(products, region.outputs(), {}, {}, &Value::producer) &&
         std::ranges::all_of(products, [&](const Node* product) {
           return product->operand(0) == products[0]->operand(0) &&
                  product->attributes() == products[0]->attributes() &&
                  std::ranges::all_of(product->operands(), is_input);
         });
}

bool CanShareEpilogue(absl::Span<const Node* const> products) {
  return std::ranges::all_of(products, [&](const Node* product) {
    return product->result()->shape() == products[0]->result()->shape() &&
           RunAlike(*product, *products[0]);
  });
}

Kernel PrepareSiblings(const KernelSetup& setup, const std::vector<const Node*>& products) {
  const Gemm gemm(MicrokernelFor(products[0]->operand(0)->dtype()), ShapesOf(setup, products),
                  setup.result().dtype, setup.threads);
  std::vector<Gemm::Arrays> arrays(products.size());
  for (size_t i = 0; i < products.size(); ++i) {
    if (products[i]->op().adds_to.empty()) continue;
    const ShardType& addend = setup.operand(OperandOf(products[i], 2));
    arrays[i].addend = {.dtype = addend.dtype, .is_row = addend.size() != setup.results[i].size()};
  }
  return Kernel(
      [=](const KernelCall& call) mutable {
        for (size_t i = 0; i < products.size(); ++i) {
          arrays[i].b = call.operands[OperandOf(products[i], 1)];
          if (!products[i]->op().adds_to.empty())
            arrays[i].addend.data = call.operands[OperandOf(products[i], 2)];
          arrays[i].c = call.results[i];
        }
        gemm.Run(call.pool, call.operands[OperandOf(products[0], 0)], arrays, call.workspace);
      },
      gemm.workspace_bytes());
}

Kernel PrepareEpilogue(const KernelSetup& setup, const std::vector<const Node*>& products,
                       const Tape& tape) {
  const GemmWithEpilogue gemm(MicrokernelFor(products[0]->operand(0)->dtype()),
                              ShapesOf(setup, products), setup.threads);
  const TapeRunner runner(tape);
  // The matrices that the epilogue reads and writes, which the product can prefetch.
  std::vector<TapeInstruction> accesses;
  std::ranges::copy_if(tape.instructions, std::back_inserter(accesses),
                       [&](const TapeInstruction& i) {
                         return (i.op == TapeOp::kLoad || i.stores()) && i.width == tape.width &&
                                i.access.mapping == RowMapping::kSame;
                       });
  const int64_t gemm_bytes = AlignInArena(gemm.workspace_bytes());
  return Kernel(
      [=, operands = std::vector<GemmWithEpilogue::Operands>(products.size()),
       touched = std::vector<ConstAnyMatrix>(accesses.size())](const KernelCall& call) mutable {
        for (size_t i = 0; i < products.size(); ++i)
          operands[i] = {call.operands[OperandOf(products[i], 0)],
                         call.operands[OperandOf(products[i], 1)]};
        for (size_t i = 0; i < accesses.size(); ++i) {
          const TapeAccess& access = accesses[i].access;
          touched[i] = {(accesses[i].stores() ? call.results : call.operands)[access.tensor],
                        access.pitch, access.dtype};
        }
        gemm.Run(
            call.pool, operands, touched,
            [&](int worker, Range rows, Range columns, absl::Span<const Matrix> sums) {
              runner.RunEpilogue(worker, rows, columns,
                                 {call.operands, call.results, sums, columns.begin},
                                 call.workspace + gemm_bytes);
            },
            call.workspace);
      },
      gemm_bytes + runner.EpilogueWorkspaceBytes(setup.threads));
}

Kernel PrepareProductFusion(const KernelSetup& setup) {
  const std::vector<const Node*> products = autograd::ProductsIn(setup.node);
  if (AreSiblings(*setup.node.regions()[0], products)) return PrepareSiblings(setup, products);
  absl::StatusOr<Tape> tape = LowerToTape(setup);
  if (tape.ok() && !(tape->splits_columns && CanShareEpilogue(products)))
    tape = InvalidArgument(setup.node.Describe(), " has no epilogue that works block by block");
  if (!tape.ok()) return Kernel([error = tape.status()](const KernelCall&) { return error; });
  return PrepareEpilogue(setup, products, *tape);
}

const KernelRegistration kProductFusion({.op = std::string(autograd::kProductFusion),
                                         .prepare = PrepareProductFusion,
                                         .handles_bf16 = true});

}  // namespace
}  // namespace weft::runtime
