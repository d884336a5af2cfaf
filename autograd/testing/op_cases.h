// One list of small graphs that between them use every op. It drives the gradient checks, the
// sharding tests and each back end's comparison with the interpreter.
#pragma once

#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include "autograd/ir/graph.h"
#include "autograd/reference/compare.h"

namespace weft::autograd {

struct OpCase {
  std::string name;
  // In the text form. Results that nothing reads become the outputs.
  std::string text;

  std::unique_ptr<Graph> Build() const;
  friend void PrintTo(const OpCase& op_case, std::ostream* out) { *out << op_case.name; }
};

// Leaves out the ops that need a partitioned graph.
const std::vector<OpCase>& OpCases();

}  // namespace weft::autograd
