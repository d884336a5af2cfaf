#include "trainer/data/dataset.h"

#include <algorithm>
#include <iterator>
#include <limits>
#include <set>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
#include "trainer/data/glob.h"
#include "trainer/data/open_sources.h"
#include "trainer/data/shuffle.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

// A glob such as "corpus.*" matches a Megatron file and its index, which is no data of its own.
std::vector<std::string> WithoutIndexes(const std::vector<std::string>& files) {
  std::vector<std::string> kept;
  for (const std::string& file : files) {
    const bool is_index =
        file.ends_with(".idx") &&
        std::ranges::count(files, absl::StrCat(WithoutExtension(file), ".bin")) > 0;
    if (!is_index) kept.push_back(file);
  }
  return kept;
}

std::vector<std::string> PathsOf(const std::vector<DataEntry>& entries) {
  std::vector<std::string> paths;
  std::ranges::transform(entries, std::back_inserter(paths), &DataEntry::path);
  return paths;
}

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

// Removes the validation files from training. Compares inodes, since two patterns may reach one
// file by different paths.
absl::Status HoldOut(const DatasetOptions& options, std::vector<std::string>& files,
                     DataSurvey& survey) {
  WEFT_ASSIGN_OR_RETURN(const GlobMatches matches,
                        ExpandGlobs(PathsOf(options.held_out), options.not_data));
  std::set<std::optional<FileId>> held_out;
  for (const std::string& file : matches.files) held_out.insert(IdOf(file));
  const auto is_held_out = [&](const std::string& file) { return held_out.contains(IdOf(file)); };
  if (!std::ranges::all_of(files, is_held_out)) {
    std::ranges::copy_if(files, std::back_inserter(survey.held_out_files), is_held_out);
    std::erase_if(files, is_held_out);
    return absl::OkStatus();
  }
  // A user who lists the same files by name for training and validation means it, to see how well
  // they were learned.
  survey.is_validated_on = std::ranges::all_of(options.files, PathExists, &DataEntry::path);
  if (survey.is_validated_on) return absl::OkStatus();
  return InvalidArgument("data.valid names every file that data.train matches, such as ", files[0],
                         ", so none is left to train on; narrow or remove data.valid");
}

absl::Status CheckSources(const Dataset& dataset, const DatasetOptions& options) {
  const DataSurvey& survey = dataset.survey();
  const bool is_empty = dataset.num_sequences() == 0;
  if (survey.long_rows > 0 && (options.overflow == Overflow::kError || is_empty)) {
    return InvalidArgument(
        survey.first_long_row, ": the row is longer than train.seq_len = ", options.seq_len,
        " (long rows: ", survey.long_rows, "; the longest has ", survey.longest_row,
        " tokens); raise it, ", R"(or set data.overflow to "truncate")",
        is_empty ? "" : R"( or "drop")");
  }
  if (!is_empty) return absl::OkStatus();
  const std::vector<std::string>& files = dataset.files();
  return InvalidArgument(files.front(), files.size() > 1 ? " and the files after it" : "",
                         ": only ", survey.stream_tokens,
                         " tokens, but one sequence of train.seq_len = ", options.seq_len,
                         " needs ", options.seq_len + 1, " in a row");
}

}  // namespace

absl::StatusOr<Dataset> Dataset::Open(const DatasetOptions& options) {
  WEFT_RETURN_IF_ERROR(CheckOptions(options));
  WEFT_ASSIGN_OR_RETURN(const GlobMatches matches,
                        ExpandGlobs(PathsOf(options.files), options.not_data));
  Dataset dataset;
  dataset.options_ = options;
  dataset.files_ = WithoutIndexes(matches.files);
  DataSurvey& survey = dataset.survey_;
  survey.skipped_files = matches.skipped;
  WEFT_RETURN_IF_ERROR(HoldOut(options, dataset.files_, survey));
  WEFT_ASSIGN_OR_RETURN(const std::vector<DataFile> files,
                        IdentifyFiles(dataset.files_, options.format));
  survey.files_found_to_be_rows = std::ranges::count_if(files, [&](const DataFile& file) {
    return options.format.kind == DataKind::kAuto && file.format.kind == DataKind::kRows &&
           !IsNamedAsRows(file.path);
  });
  WEFT_ASSIGN_OR_RETURN(dataset.sources_, OpenSources(files, options, survey));
  int64_t end = 0;
  for (const auto& source : dataset.sources_) dataset.ends_.push_back(end += source->size());
  WEFT_RETURN_IF_ERROR(CheckSources(dataset, options));
  return dataset;
}

DataCounts Dataset::Count() const {
  DataCounts counts;
  for (const auto& source : sources_) source->AddTo(counts);
  return counts;
}

std::string Dataset::fingerprint() const {
  Digest digest;
  for (const auto& source : sources_) digest.Add(source->Fingerprint());
  return absl::StrCat(absl::Hex(digest.value(), absl::kZeroPad16));
}

int64_t Dataset::IndexAt(int64_t position) const {
  const int64_t size = num_sequences();
  if (!options_.shuffle) return position % size;
  return ShuffledIndex(position % size, size, options_.seed, position / size);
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
