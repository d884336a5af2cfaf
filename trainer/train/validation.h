// The loss on data.valid, during a run and for `weft eval`.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"
#include "trainer/engine/engine.h"
#include "trainer/models/job.h"

namespace weft::trainer {

// Checking this many tokens before the first step takes a fraction of a second. Any beyond are
// checked as they are read.
inline constexpr int64_t kTokensCheckedEarly = 100'000'000;

struct ValidationLoss {
  double loss = 0;  // The mean over the scored tokens, whatever the batch. NaN if there are none.
  int64_t tokens = 0;
  bool has_tokens = true;  // If not, `tokens` counts examples.

  std::string ToString() const;
};

// Each sequence of data.valid once and in order, as far as eval.max_batches allows.
class Validation {
 public:
  static absl::StatusOr<Validation> Open(const RunConfig& config, const Job& job);

  const Feed& data() const { return *feed_; }
  // Losses can be compared only if this is the same.
  const std::string& fingerprint() const { return fingerprint_; }

  // Every process calls this. It calls `should_stop` between batches, and returns nothing if that
  // is true.
  absl::StatusOr<std::optional<ValidationLoss>> Run(
      Engine& engine, absl::FunctionRef<absl::StatusOr<bool>()> should_stop);

 private:
  Validation(std::unique_ptr<Feed> feed, int64_t batch, int64_t sequences, bool has_tokens,
             std::string fingerprint)
      : feed_(std::move(feed)),
        batch_(batch),
        sequences_(sequences),
        has_tokens_(has_tokens),
        fingerprint_(std::move(fingerprint)) {}

  std::unique_ptr<Feed> feed_;
  int64_t batch_;
  int64_t sequences_;
  bool has_tokens_;
  std::string fingerprint_;
};

}  // namespace weft::trainer
