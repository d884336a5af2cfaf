#include "trainer/train/validation.h"

#include <algorithm>
#include <cmath>

#include "absl/strings/str_format.h"
#include "autograd/base/status.h"
#include "trainer/train/resume/run_folder.h"

namespace weft::trainer {

std::string ValidationLoss::ToString() const {
  if (!has_tokens) return absl::StrFormat("valid_loss %.6f  on %d examples", loss, tokens);
  return absl::StrFormat("valid_loss %.6f  perplexity %.2f  on %d tokens", loss, std::exp(loss),
                         tokens);
}

absl::StatusOr<Validation> Validation::Open(const RunConfig& config, const Job& job) {
  WEFT_ASSIGN_OR_RETURN(
      auto feed, job.task->OpenFeed(DataSplit::kValid, RunFolder(config.output.dir).OutputPaths()));
  const int64_t tokens = job.task->shape().tokens;
  int64_t sequences = feed->size();
  if (config.eval.max_batches > 0)
    sequences = std::min(sequences, config.eval.max_batches * config.train.batch);
  // A bad token should not wait until the end of the run to be found.
  WEFT_RETURN_IF_ERROR(feed->Check(0, std::min(sequences, kTokensCheckedEarly / tokens)));
  std::string fingerprint =
      absl::StrFormat("%s, %d sequences of %d", feed->fingerprint(), sequences, tokens);
  return Validation(std::move(feed), config.train.batch, sequences, job.task->shape().has_tokens(),
                    std::move(fingerprint));
}

absl::StatusOr<std::optional<ValidationLoss>> Validation::Run(
    Engine& engine, absl::FunctionRef<absl::StatusOr<bool>()> should_stop) {
  double sum = 0;
  int64_t tokens = 0;
  for (int64_t first = 0; first < sequences_; first += batch_) {
    WEFT_ASSIGN_OR_RETURN(const bool stops, first == 0 ? false : should_stop());
    if (stops) return std::nullopt;
    WEFT_ASSIGN_OR_RETURN(const Batch batch,
                          feed_->BatchAt(first, std::min(batch_, sequences_ - first)));
    WEFT_ASSIGN_OR_RETURN(const Outputs outputs, engine.Evaluate(batch));
    const double mean = outputs.find(Model::kLoss)->second.floats[0];
    sum += mean * static_cast<double>(feed_->scored());
    tokens += feed_->scored();
  }
  return ValidationLoss{sum / static_cast<double>(tokens), tokens, has_tokens_};
}

}  // namespace weft::trainer
