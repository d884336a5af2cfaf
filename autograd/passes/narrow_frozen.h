// "narrow-frozen": holds frozen weights in bf16 alone, and has their readers take them as they are.
//
//   %w = parameter : f32                    %w = parameter : bf16
//   %w16 = cast %w (dtype=bf16)      =>
//   %y = matmul %x16, %w16                  %y = matmul %x16, %w
//   %z = matmul %x32, %w                    %z = matmul %x32, %w (narrow_b=true)
//   %e = embedding %w, %ids                 %e = cast (embedding %w, %ids) (dtype=f32)
//
// Any other reader gets a float32 copy of its own, made just before it runs. The graph computes
// what it did if the weights' values are exact in bf16.
#pragma once

#include <functional>

#include "autograd/ir/graph.h"
#include "autograd/passes/pass.h"

namespace weft::autograd {

// The step must update none of the `chosen` parameters. Run it right after the precision pass.
Pass NarrowFrozenPass(std::function<bool(const Value& parameter)> chosen);

}  // namespace weft::autograd
