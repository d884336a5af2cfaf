// The processes that work on one checkpoint, and must come to the same result.
#pragma once

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "runtime/comm/communicator.h"

namespace weft {

// All make the same calls in the same order, from one thread at a time. They have a channel of
// their own, so a step may run meanwhile. Each call gives every process the first failure of any.
class Peers {
 public:
  // Null: this process is alone.
  explicit Peers(Communicator* communicator = nullptr) : communicator_(communicator) {}

  int index() const { return communicator_ == nullptr ? 0 : communicator_->rank(); }
  int size() const { return communicator_ == nullptr ? 1 : communicator_->size(); }
  bool leads() const { return index() == 0; }

  // Returns every process's value, in the order of the processes.
  absl::StatusOr<std::vector<std::string>> Exchange(const absl::StatusOr<std::string>& own) const;
  absl::Status Agree(const absl::Status& own) const;

  // Only the first process calls `work`, and all get its result.
  absl::StatusOr<std::string> AskLeader(
      absl::FunctionRef<absl::StatusOr<std::string>()> work) const;

 private:
  Communicator* communicator_;
};

}  // namespace weft
