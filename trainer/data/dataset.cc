#include "trainer/data/dataset.h"

#include <algorithm>
#include <limits>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
#include "trainer/data/file_groups.h"
#include "trainer/data/open_sources.h"

namespace weft::trainer {
namespace {

absl::Status CheckOptions(const DatasetOptions& options) {
  if (options.files.empty()) return InvalidArgument("data.train names no files");
  if (options.seq_len < 1 || options.vocab_size < 1 ||
      !std::in_range<int32_t>(options.vocab_size)) {
    return InvalidArgument("cannot read sequences of ", options.seq_len,
                           " tokens with a vocabulary of ", options.vocab_size);
  }
  if (const int32_t eos = options.eos_token.value_or(0); eos < 0 || eos >= options.vocab_size) {
    return InvalidArgument("the end-of-text ", OutsideVocabulary(eos, options.vocab_size));
  }
  return absl::OkStatus();
}

absl::Status CheckPositions(int64_t first, int64_t count) {
  if (first >= 0 && count >= 0 && count <= std::numeric_limits<int64_t>::max() - first) {
    return absl::OkStatus();
  }
  return InvalidArgument("cannot read ", count, " sequences from position ", first);
}

absl::Status CheckLongRows(const DataSurvey& survey, bool is_empty, const DatasetOptions& options) {
  const int64_t whole_rows = survey.long_rows - survey.split_rows;
  const bool splits = options.overflow == Overflow::kSplit;
  if (whole_rows == 0 || !(options.overflow == Overflow::kError || splits || is_empty))
    return absl::OkStatus();
  return InvalidArgument(
      survey.first_long_row, ": the row is longer than train.seq_len = ", options.seq_len,
      splits ? ", and only rows of plain text can be split" : "", " (long rows: ", whole_rows,
      "; the longest has ", survey.longest_row, " tokens); raise it, ",
      R"(or set data.overflow to "truncate")", is_empty ? "" : R"( or "drop")",
      splits ? "" : R"(, or for plain text to "split")");
}

absl::Status NoSequences(const FileGroup& group, bool is_alone, const DataSurvey& survey,
                         const DatasetOptions& options) {
  if (options.reads_held_out) {
    return InvalidArgument("data.valid_fraction holds out nothing, since the data has no two ",
                           "different rows or sequences");
  }
  if (!is_alone) {
    return InvalidArgument(group.name, ": has a share of the data, but gives no sequence of ",
                           "train.seq_len = ", options.seq_len);
  }
  return InvalidArgument(
      group.files[0].path, group.files.size() > 1 ? " and the files after it" : "", ": only ",
      survey.stream_tokens, " tokens, but one sequence of train.seq_len = ", options.seq_len,
      " needs ", options.seq_len + 1, " in a row");
}

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const DatasetOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckOptions(options));
  Dataset data;
  data.options_ = options;
  WEFT_ASSIGN_OR_RETURN(const std::vector<FileGroup> groups, FindFileGroups(options, data.survey_));
  WEFT_ASSIGN_OR_RETURN(const std::vector<Sources> sources,
                        OpenSources(groups, options, data.survey_));
  std::vector<double> weights;
  int64_t end = 0;
  for (size_t i = 0; i < groups.size(); ++i) {
    for (const DataFile& file : groups[i].files) data.files_.push_back(file.path);
    // Validation reads each held-out sequence once, whatever the weights.
    if (i == 0 || !options.reads_held_out) {
      data.components_.push_back({groups[i].name});
      data.component_starts_.push_back(end);
      weights.push_back(groups[i].weight);
    }
    for (const auto& source : sources[i]) {
      data.sources_.push_back(source);
      data.ends_.push_back(end += source->size());
      data.components_.back().sequences += source->size();
    }
  }
  WEFT_RETURN_IF_ERROR(CheckLongRows(data.survey_, end == 0, options));
  data.mixture_ = Mixture(weights);
  for (size_t i = 0; i < data.components_.size(); ++i) {
    if (data.components_[i].sequences == 0)
      return NoSequences(groups[i], groups.size() == 1, data.survey_, options);
    data.components_[i].share = data.mixture_.ShareOf(i);
  }
  return data;
}

DataCounts Dataset::Count() const {
  DataCounts counts;
  for (const auto& source : sources_) source->AddTo(counts);
  return counts;
}

std::string Dataset::fingerprint() const {
  Digest digest;
  for (const auto& source : sources_) digest.Add(source->Fingerprint());
  for (size_t i = 0; components_.size() > 1 && i < components_.size(); ++i) {
    digest.Add(components_[i].sequences);
    digest.Add(mixture_.PartsOf(i));
  }
  return absl::StrCat(absl::Hex(digest.value(), absl::kZeroPad16));
}

int64_t Dataset::IndexAt(int64_t position) const {
  const Mixture::Draw draw = mixture_.At(position);
  return component_starts_[draw.component] +
         draw.Item(components_[draw.component].sequences,
                   options_.shuffle ? std::optional(options_.seed) : std::nullopt);
}

std::pair<const SequenceSource*, int64_t> Dataset::Locate(int64_t index) const {
  const size_t source = std::ranges::upper_bound(ends_, index) - ends_.begin();
  return {sources_[source].get(), index - (source == 0 ? 0 : ends_[source - 1])};
}

absl::Status Dataset::Read(int64_t index, std::span<int32_t> inputs,
                           std::span<int32_t> targets) const {
  const auto [source, index_there] = Locate(index);
  return source->Read(index_there, inputs, targets);
}

std::vector<int64_t> Dataset::LengthsAt(int64_t position) const {
  const auto [source, index] = Locate(IndexAt(position));
  return source->Lengths(index);
}

std::optional<int32_t> Dataset::FirstLabelAt(int64_t position) const {
  const auto [source, index] = Locate(IndexAt(position));
  return source->FirstLabel(index);
}

absl::Status Dataset::Fill(int64_t first, int64_t count, std::span<int32_t> inputs,
                           std::span<int32_t> targets) const {
  WEFT_RETURN_IF_ERROR(CheckPositions(first, count));
  const int64_t length = options_.seq_len;
  if (inputs.size() != targets.size() || std::ssize(inputs) % length != 0 ||
      std::ssize(inputs) / length != count) {
    return InvalidArgument("cannot read ", count, " sequences of ", length, " tokens into ",
                           inputs.size(), " inputs and ", targets.size(), " targets");
  }
  for (int64_t i = 0; i < count; ++i) {
    WEFT_RETURN_IF_ERROR(Read(IndexAt(first + i), inputs.subspan(i * length, length),
                              targets.subspan(i * length, length)));
  }
  return absl::OkStatus();
}

absl::Status Dataset::Check(int64_t first, int64_t count) const {
  WEFT_RETURN_IF_ERROR(CheckPositions(first, count));
  std::vector<int32_t> inputs(options_.seq_len);
  std::vector<int32_t> targets(options_.seq_len);
  const bool reads_all = count >= num_sequences();
  for (int64_t i = 0; i < std::min(count, num_sequences()); ++i) {
    WEFT_RETURN_IF_ERROR(Read(reads_all ? i : IndexAt(first + i), inputs, targets));
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
