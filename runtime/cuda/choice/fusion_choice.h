// What the "fuse" pass may put into one kernel on a GPU, and which epilogues cuBLASLt takes.
#pragma once

#include <array>
#include <optional>
#include <string_view>

#include "autograd/ir/graph.h"
#include "autograd/passes/fusion_target.h"
#include "runtime/cuda/choice/product_choice.h"

namespace weft::runtime::cuda {

// These ops do so little arithmetic that they need no kernels of their own. They run as tapes of
// their decompositions.
inline constexpr auto kGpuTapeOps =
    std::to_array<std::string_view>({"batch_norm_squares", "batch_norm_apply",
                                     "batch_norm_products", "batch_norm_grad", "merge_attention"});

// On a GPU, a `fusion` holds only kGpuTapeOps and primitive ops. GELU and the norms stay out: on a
// tape they would be limited by arithmetic, while their own kernels are limited only by memory. A
// `product_fusion` holds only an Epilogue.
autograd::FusionTarget GpuFusionTarget();

// A product and what follows it, as one call of cuBLASLt:
//
//   result = product + bias + addend      or      result = gelu(product + bias)
//
// The sums stay in float32 until the end, so the result may have another type than the factors.
// The library's other epilogues are left out. Its ReLU turns NaN into 0, which would hide a step
// that should be skipped. Its GELU gradient is not documented to work in place, as a plan may ask.
struct Epilogue {
  const Node* product;
  const Value* result;
  const Value* bias = nullptr;    // Of the result's type, or bf16 and then widened first.
  const Value* addend = nullptr;  // Of the result's type.
  bool gelu = false;
  const Value* pre_activation = nullptr;  // GELU's operand, if it is needed too.
};

// For a `product_fusion`, in terms of its region's values. Nothing if the region is anything else.
std::optional<Epilogue> EpilogueOfRegion(const Node& fusion);

// Whether one call of cuBLASLt can run the epilogue on shards of these sizes.
bool RunsInOneCall(const Epilogue& epilogue, const ProductProblem& problem);

// Whether a `product_fusion`'s results are just its products, none of which reads another.
bool HoldsOnlyProducts(const Node& fusion);

}  // namespace weft::runtime::cuda
