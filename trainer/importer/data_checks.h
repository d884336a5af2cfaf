// What a program asks of its data. PyTorch raises an error at an index that is out of range, where
// Weft's ops would read zero. So the few nodes that make indices from the arguments are copied into
// a graph of their own, which runs on the host before a batch is used.
#pragma once

#include <string>
#include <vector>

#include "absl/status/status.h"
#include "autograd/ir/graph.h"
#include "trainer/engine/batch.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/sharing.h"

namespace weft::trainer {

class DataChecks {
 public:
  // `reader` is an op and its module.
  void Add(const IntegerRange& range, std::string reader);
  void Add(UnreadArgument argument);

  // Call it once, before the dead code of `program` is removed. Fails if constants are out of
  // range. Integers that depend on weights or on arithmetic in floats go unchecked.
  absl::Status CopyFrom(const Graph& program);

  // Fails too if the batch lacks an argument.
  absl::Status Check(const Batch& batch) const;

 private:
  struct RangeCheck {
    IntegerRange range;
    std::string reader;
    std::string argument;  // One that the integers come from. Empty for constants.
    std::string output;    // Of `graph_`. Empty if they are the argument's own elements.
  };

  template <typename Integers>
  static absl::Status CheckRange(const RangeCheck& check, const Integers& integers);
  absl::Status CheckConstants();

  Graph graph_;
  std::vector<RangeCheck> ranges_;
  std::vector<UnreadArgument> unread_;
};

}  // namespace weft::trainer
