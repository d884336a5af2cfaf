// A graph of cuDNN's frontend, with the plan that its heuristics choose for the current device.
#pragma once

#include <cstdint>
#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "cudnn_frontend.h"

namespace weft::runtime::cuda {

namespace fe = cudnn_frontend;

class FrontendGraph {
 public:
  // The first plan that meets these conditions is taken. Nothing is timed, so every run takes the
  // same one.
  struct Choice {
    int64_t workspace_limit;
    std::vector<fe::HeurMode_t> heuristics = {fe::HeurMode_t::A};
    std::vector<fe::NumericalNote_t> refused;
  };

  // cuDNN must have been loaded.
  absl::Status Build(absl::FunctionRef<void(fe::graph::Graph&)> describe, const Choice& choice);

  int64_t workspace_bytes() const { return workspace_bytes_; }

  // `addresses` are by the tensors' uids. Only enqueues, and may be called from any thread.
  absl::Status Run(cudaStream_t stream, std::unordered_map<int64_t, void*> addresses,
                   void* workspace) const;

 private:
  mutable std::mutex mutex_;  // A handle serves one thread at a time.
  std::shared_ptr<cudnnContext> handle_;
  fe::graph::Graph graph_;
  int64_t workspace_bytes_ = 0;
};

}  // namespace weft::runtime::cuda
