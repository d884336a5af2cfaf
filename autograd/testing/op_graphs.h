// The op cases as a back end runs them.
#pragma once

#include <functional>
#include <memory>

#include "autograd/ir/graph.h"
#include "autograd/testing/op_cases.h"

namespace weft::autograd {

using KernelFilter = std::function<bool(const Node&)>;

// Up to four roundings follow one another in a case, each of up to 2^-8.
inline constexpr double kBFloat16CaseTolerance = 0x1p-6;

// What has no kernel is decomposed.
std::unique_ptr<Graph> Float32Graph(const OpCase& op_case, const KernelFilter& has_kernel);
// Null for the optimizers' ops, which take only float32 or round more often than that.
std::unique_ptr<Graph> BFloat16Graph(OpCase op_case, const KernelFilter& has_kernel);

// Makes every result an output, so that none is taken over or goes unchecked.
void KeepAllResults(Graph& graph);

}  // namespace weft::autograd
