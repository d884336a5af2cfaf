#include "trainer/train/feed.h"

#include <algorithm>
#include <iostream>
#include <span>
#include <string>

#include "autograd/base/status.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/transformer.h"
#include "trainer/train/watch/tensorboard.h"

namespace weft {
namespace {

// Each file is named too, since either folder may be the very one that holds the data.
std::vector<std::string> NotData(const RunConfig& config, const ModelFolder& model) {
  std::vector<std::string> paths = ModelPaths(model.path());
  const std::string& output = config.output.dir;
  paths.push_back(output);
  if (!PathExists(JoinPath(output, run_files::kRecord))) return paths;
  for (const std::string& name : ListFolder(output).value_or(std::vector<std::string>())) {
    if (std::ranges::count(run_files::kAll, name) > 0 || name.starts_with("earlier-") ||
        IsOwnEventFile(name) || IsLeftover(name)) {
      paths.push_back(JoinPath(output, name));
    }
  }
  return paths;
}

absl::StatusOr<Dataset> OpenData(const RunConfig& config, const ModelFolder& model, bool trains) {
  const std::vector<int32_t>& eos = model.config().eos_tokens;
  return Dataset::Open({.files = trains ? config.data.train : config.data.valid,
                        .held_out = trains ? config.data.valid : std::vector<std::string>(),
                        .not_data = NotData(config, model),
                        .format = config.data.format,
                        .seq_len = config.train.seq_len,
                        .vocab_size = model.config().vocab_size,
                        .shuffle = trains && config.data.shuffle,
                        .seed = static_cast<uint64_t>(config.train.seed),
                        .overflow = config.data.overflow,
                        .pack = config.data.pack,
                        .tokenizer_folder = model.has_tokenizer() ? model.path() : "",
                        .takes_bytes = model.CheckTakesText(),
                        .eos_token = eos.empty() ? std::nullopt : std::optional(eos.front()),
                        .cache_folder = CacheFolder("tokens"),
                        .note = [](std::string_view line) { std::cerr << line << '\n'; }});
}

}  // namespace

absl::StatusOr<Feed> Feed::Open(const RunConfig& config, const Job& job, Split split) {
  if (split == Split::kValid && config.data.valid.empty())
    return InvalidArgument("data.valid names no files");
  WEFT_ASSIGN_OR_RETURN(Dataset data, OpenData(config, job.folder, split == Split::kTrain));
  Feed feed(std::move(data), config);
  // Counting reads every row, so it is left for data that starts badly.
  if (feed.BatchAt(0, 1).ok() && feed.scored_tokens() == 0 && feed.data().Count().scored == 0) {
    return InvalidArgument(
        split == Split::kValid ? "data.valid" : "data.train", " scores no token",
        feed.data().survey().long_rows > 0 ? "; rows were cut to train.seq_len" : "");
  }
  return feed;
}

absl::StatusOr<Batch> Feed::BatchAt(int64_t first, int64_t count) {
  if (count < 0 || count > batch_) {
    return InvalidArgument("a batch of ", batch_, " cannot hold ", count, " sequences");
  }
  tokens_.assign(batch_ * seq_len_, 0);
  targets_.assign(tokens_.size(), kUnscoredTarget);
  const size_t size = count * seq_len_;
  WEFT_RETURN_IF_ERROR(
      data_.Fill(first, count, std::span(tokens_).first(size), std::span(targets_).first(size)));
  Batch batch = {{std::string(LanguageModel::kTokens), tokens_},
                 {std::string(LanguageModel::kTargets), targets_}};
  if (packs_) {
    MarkRows(first, count);
    batch.emplace(LanguageModel::kRowStarts, row_starts_);
  }
  return batch;
}

// Padding counts as part of the last row, none of whose tokens sees it.
void Feed::MarkRows(int64_t first, int64_t count) {
  row_starts_.assign(tokens_.size(), 0);
  for (int64_t i = 0; i < count; ++i) {
    const std::span<int32_t> starts = std::span(row_starts_).subspan(i * seq_len_, seq_len_);
    const std::vector<int64_t> lengths = data_.LengthsAt(first + i);
    int64_t start = 0;
    for (const int64_t& length : lengths) {
      const int64_t extent = &length == &lengths.back() ? seq_len_ - start : length;
      std::ranges::fill(starts.subspan(start, extent), start);
      start += length;
    }
  }
}

int64_t Feed::scored_tokens() const {
  return std::ssize(targets_) - std::ranges::count(targets_, kUnscoredTarget);
}

}  // namespace weft
