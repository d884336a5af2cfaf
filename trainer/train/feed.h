// From a run's data to the batches that its engine takes.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/data/dataset.h"
#include "trainer/engine/engine.h"
#include "trainer/models/job.h"

namespace weft {

enum class Split : uint8_t { kTrain, kValid };

class Feed {
 public:
  // Validation data is never shuffled. (`enum`, since an op is called Split too.)
  static absl::StatusOr<Feed> Open(const RunConfig& config, const Job& job, enum Split split);

  const Dataset& data() const { return data_; }

  // A batch of train.batch rows: the sequences at `count` positions from `first`, then padding that
  // is not scored. It points into the feed, and is valid until the next call.
  absl::StatusOr<Batch> BatchAt(int64_t first, int64_t count);

  // Of the latest batch.
  int64_t scored_tokens() const;

 private:
  Feed(Dataset data, const RunConfig& config)
      : data_(std::move(data)),
        batch_(config.train.batch),
        seq_len_(config.train.seq_len),
        packs_(config.data.pack) {}

  void MarkRows(int64_t first, int64_t count);

  Dataset data_;
  int64_t batch_;
  int64_t seq_len_;
  bool packs_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> targets_;
  std::vector<int32_t> row_starts_;
};

}  // namespace weft
