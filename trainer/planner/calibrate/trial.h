// A language model that trains on made-up tokens.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/engine/engine.h"
#include "trainer/models/decoder.h"

namespace weft::trainer {

struct Workload {
  std::string config;  // The text of a config.json.
  int64_t batch;
  int64_t seq_len;
  double attention_dropout = 0;
  bool packed = false;          // Into rows of uneven lengths.
  double residual_dropout = 0;  // And that of the embeddings.
};

Workload Gpt2(int64_t vocabulary, int64_t width, int64_t layers, int64_t heads, int64_t batch,
              int64_t seq_len);
// Two layers, and two query heads to each of two key heads.
Workload Llama(int64_t vocabulary, int64_t width, int64_t batch, int64_t seq_len);
// The same with eight experts in each layer, of which a token picks two.
Workload Mixtral(int64_t vocabulary, int64_t width, int64_t batch, int64_t seq_len);

// For each token of a packed batch, where its row starts. A sequence has about five rows, and the
// last one's are the same in a batch of any size.
std::vector<int32_t> UnevenRowStarts(int64_t batch, int64_t seq_len);

class Trial {
 public:
  // Sets the mesh, the training and the initial weights in `options`.
  static absl::StatusOr<Trial> Create(const Workload& workload, EngineOptions options,
                                      const ModelLayout& layout = {}, int64_t pp = 1);

  // Always on the same batch.
  absl::StatusOr<StepResult> Step();
  // Scores only the batch's last sequence, which does not depend on the size of the batch.
  absl::StatusOr<StepResult> StepOnLastSequence();
  Engine& engine() { return *engine_; }

 private:
  absl::StatusOr<StepResult> StepWith(std::span<const int32_t> targets);

  std::unique_ptr<Engine> engine_;
  int64_t seq_len_ = 0;
  std::vector<int32_t> tokens_;      // One more than a batch, which is the last target.
  std::vector<int32_t> row_starts_;  // If rows are packed.
  std::vector<int32_t> lengths_;     // Of each sequence, if the model has experts.
};

}  // namespace weft::trainer
