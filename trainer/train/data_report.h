// What `weft data` says about a run's data.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/data/dataset.h"
#include "trainer/data/source.h"
#include "trainer/data/survey.h"
#include "trainer/io/json.h"
#include "trainer/models/job.h"

namespace weft::trainer {

struct DataReport {
  // A row, or a piece of a stream. Labels line up with tokens, as in Hugging Face.
  struct Example {
    int64_t sequence = 0;
    std::vector<int32_t> tokens;
    std::vector<int32_t> labels;
    std::string text;  // With what is scored between « and ».
  };

  struct Part {
    std::string name;   // "train" or "valid".
    int64_t files = 0;  // 0 if the data is not tokens.
    int64_t sequences = 0;
    std::vector<DataComponent> components;
    DataSurvey survey;
    DataCounts counts;
    std::string fingerprint;
    std::vector<Example> examples;
  };

  std::vector<Part> parts;
  int64_t steps = 0;
  double epochs = 0;
  RunConfig config;

  // How many times the run reads a component of the training data.
  double EpochsOf(const DataComponent& component) const;

  std::string ToString() const;  // It holds users' text as it is.
  Json ToJson() const;
};

// Shows the first `rows` rows that the run would read.
absl::StatusOr<DataReport> ReportData(const RunConfig& config, const Job& job, int64_t rows);

}  // namespace weft::trainer
