// Turns a run's text, rows or token files into the batches that a language model takes.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/data/dataset.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/task.h"

namespace weft::trainer {

// What the run file says of a split. What depends on the model is left to the caller.
absl::StatusOr<DatasetOptions> DatasetOptionsOf(const RunConfig& config, DataSplit split,
                                                std::vector<std::string> not_data);

class TokenFeed : public Feed {
 public:
  // Validation data is never shuffled.
  static absl::StatusOr<std::unique_ptr<Feed>> Open(const RunConfig& config,
                                                    const ModelFolder& model, DataSplit split,
                                                    std::vector<std::string> not_data);

  // Fails if none of its tokens is scored.
  static absl::StatusOr<std::unique_ptr<Feed>> IfItScores(std::unique_ptr<TokenFeed> feed,
                                                          DataSplit split);

  // A model with experts takes the sequences' lengths too.
  TokenFeed(Dataset data, DatasetOptions options, int64_t batch, bool gives_lengths = false)
      : data_(std::move(data)),
        options_(std::move(options)),
        batch_(batch),
        gives_lengths_(gives_lengths) {}

  const Dataset& data() const { return data_; }
  const DatasetOptions& options() const { return options_; }

  int64_t size() const override { return data_.num_sequences(); }
  std::string fingerprint() const override { return data_.fingerprint(); }
  const DataSurvey& survey() const override { return data_.survey(); }
  absl::Status Check(int64_t first, int64_t count) const override {
    return data_.Check(first, count);
  }
  absl::StatusOr<Batch> BatchAt(int64_t first, int64_t count) override;
  int64_t scored() const override;

 private:
  void MarkRows(int64_t first, int64_t count);

  Dataset data_;
  DatasetOptions options_;
  int64_t batch_;
  bool gives_lengths_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> targets_;
  std::vector<int32_t> row_starts_;
  std::vector<int32_t> lengths_;
};

}  // namespace weft::trainer
