#include "trainer/models/language/token_feed.h"

#include <algorithm>
#include <iostream>
#include <span>

#include "autograd/base/status.h"
#include "trainer/config/spelling.h"
#include "trainer/io/environment.h"
#include "trainer/io/path.h"
#include "trainer/models/decoder.h"
#include "trainer/models/folder/model_export.h"

namespace weft::trainer {
namespace {

absl::StatusOr<int64_t> CacheLimit() {
  const std::string text = FirstVariable({"WEFT_TOKEN_CACHE_LIMIT"});
  if (text.empty()) return kDefaultCacheLimit;
  if (const std::optional<int64_t> bytes = ParseByteCount(text)) return *bytes;
  return InvalidArgument("WEFT_TOKEN_CACHE_LIMIT=", text, ": expected a size such as 20GiB");
}

}  // namespace

absl::StatusOr<DatasetOptions> DatasetOptionsOf(const RunConfig& config, DataSplit split,
                                                std::vector<std::string> not_data) {
  const bool trains = split == DataSplit::kTrain;
  if (!trains && !config.data.has_validation())
    return InvalidArgument("data.valid names no files, and data.valid_fraction is 0");
  WEFT_ASSIGN_OR_RETURN(const int64_t cache_limit, CacheLimit());
  const bool reads_held_out = !trains && config.data.valid.empty();
  return DatasetOptions{.files = trains || reads_held_out ? config.data.train : config.data.valid,
                        .held_out = trains ? config.data.valid : std::vector<DataEntry>(),
                        .valid_fraction = config.data.valid_fraction,
                        .reads_held_out = reads_held_out,
                        .not_data = std::move(not_data),
                        .format = config.data.format,
                        .seq_len = config.train.seq_len,
                        .shuffle = trains && config.data.shuffle,
                        .seed = static_cast<uint64_t>(config.train.seed),
                        .overflow = config.data.overflow,
                        .pack = config.data.pack,
                        .cache_folder = CacheFolder("tokens"),
                        .cache_limit = cache_limit,
                        .note = [](std::string_view line) { std::cerr << line << '\n'; }};
}

absl::StatusOr<std::unique_ptr<Feed>> TokenFeed::Open(const RunConfig& config,
                                                      const ModelFolder& model, DataSplit split,
                                                      std::vector<std::string> not_data) {
  std::ranges::move(ModelPaths(model.path()), std::back_inserter(not_data));
  WEFT_ASSIGN_OR_RETURN(DatasetOptions options,
                        DatasetOptionsOf(config, split, std::move(not_data)));
  options.vocab_size = model.config().vocab_size;
  options.tokenizer_folder = model.has_tokenizer() ? model.path() : "";
  options.chat_template = config.model.chat_template;
  options.takes_bytes = model.CheckTakesText();
  options.is_byte_model = model.has_weights() && model.reads_bytes();
  if (!model.config().eos_tokens.empty()) options.eos_token = model.config().eos_tokens.front();
  WEFT_ASSIGN_OR_RETURN(Dataset data, Dataset::Open(options));
  return IfItScores(std::make_unique<TokenFeed>(std::move(data), options, config.train.batch,
                                                CountExperts(model.config()) > 0),
                    split);
}

absl::StatusOr<std::unique_ptr<Feed>> TokenFeed::IfItScores(std::unique_ptr<TokenFeed> feed,
                                                            DataSplit split) {
  // Counting reads every row, so it is done only if the first sequence scores nothing.
  if (feed->BatchAt(0, 1).ok() && feed->scored() == 0 && feed->data().Count().scored == 0) {
    return InvalidArgument(
        split == DataSplit::kValid ? "data.valid" : "data.train", " scores no token",
        feed->data().survey().long_rows > 0 ? "; rows were cut to train.seq_len" : "");
  }
  return feed;
}

absl::StatusOr<Batch> TokenFeed::BatchAt(int64_t first, int64_t count) {
  if (count < 0 || count > batch_) {
    return InvalidArgument("a batch of ", batch_, " cannot hold ", count, " sequences");
  }
  tokens_.assign(batch_ * options_.seq_len, 0);
  targets_.assign(tokens_.size(), kUnscoredTarget);
  const size_t size = count * options_.seq_len;
  WEFT_RETURN_IF_ERROR(
      data_.Fill(first, count, std::span(tokens_).first(size), std::span(targets_).first(size)));
  Batch batch = {{std::string(LanguageModel::kTokens), tokens_},
                 {std::string(LanguageModel::kTargets), targets_}};
  if (options_.pack) {
    MarkRows(first, count);
    batch.emplace(LanguageModel::kRowStarts, row_starts_);
  }
  if (gives_lengths_) {
    lengths_.assign(batch_, 0);
    for (int64_t i = 0; i < count; ++i) {
      for (const int64_t row : data_.LengthsAt(first + i)) lengths_[i] += static_cast<int32_t>(row);
    }
    batch.emplace(LanguageModel::kSequenceLengths, lengths_);
  }
  return batch;
}

// Padding counts as part of the last row. That is harmless, since attention is causal.
void TokenFeed::MarkRows(int64_t first, int64_t count) {
  row_starts_.assign(tokens_.size(), 0);
  for (int64_t i = 0; i < count; ++i) {
    const std::span<int32_t> starts =
        std::span(row_starts_).subspan(i * options_.seq_len, options_.seq_len);
    const std::vector<int64_t> lengths = data_.LengthsAt(first + i);
    int64_t start = 0;
    for (const int64_t& length : lengths) {
      const int64_t extent = &length == &lengths.back() ? options_.seq_len - start : length;
      std::ranges::fill(starts.subspan(start, extent), start);
      start += length;
    }
  }
}

int64_t TokenFeed::scored() const {
  return std::ssize(targets_) - std::ranges::count(targets_, kUnscoredTarget);
}

}  // namespace weft::trainer
