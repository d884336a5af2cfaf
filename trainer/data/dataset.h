// Training data as an endless, fixed order of sequences. docs/data.md lists the kinds of file.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/config/data_format.h"
#include "trainer/data/mixture.h"
#include "trainer/data/source.h"
#include "trainer/data/survey.h"

namespace weft::trainer {

inline constexpr int64_t kDefaultCacheLimit = int64_t{32} << 30;

struct DatasetOptions {
  std::vector<DataEntry> files;
  std::vector<DataEntry> held_out;  // What they match is left out of `files`.
  // This share of the rows or sequences is set apart. The data set is that share if
  // `reads_held_out`, and otherwise the rest.
  double valid_fraction = 0;
  bool reads_held_out = false;
  std::vector<std::string> not_data;  // Files and folders that wildcards skip.
  DataFormat format;
  int64_t seq_len = 0;
  int64_t vocab_size = 0;
  bool shuffle = true;
  uint64_t seed = 0;
  Overflow overflow = Overflow::kError;
  bool pack = false;
  std::string tokenizer_folder;  // If empty, each byte of a text is a token.
  std::string chat_template;     // A file or folder whose template replaces the tokenizer's.
  absl::Status takes_bytes;      // An error if, without a tokenizer, text may not be read as bytes.
  bool is_byte_model = false;    // Its ids are known to stand for bytes.
  std::optional<int32_t> eos_token;  // Unless the tokenizer names one.
  // Tokenized files are kept here, or in memory if this is empty or they are small.
  std::string cache_folder;
  int64_t cache_limit = kDefaultCacheLimit;
  int64_t least_cached_bytes = int64_t{1} << 20;
  // Told of a long wait, or of a cache that cannot be written.
  std::function<void(std::string_view)> note = [](std::string_view) {};
};

// An entry of a weighted data.train, or all the files if there are no weights.
struct DataComponent {
  std::string name;
  double share = 1;  // Of the sequences that a run reads.
  int64_t sequences = 0;
};

// Positions count sequences from the start of the run, on through the epochs: step s (from 1) reads
// `batch` of them from (s - 1) * batch. What a position holds depends on nothing that was read
// before. Thread-safe; copies share the open files.
class Dataset {
 public:
  static absl::StatusOr<Dataset> Open(const DatasetOptions& options);

  // In one epoch, which is as many as all components have. At least 1.
  int64_t num_sequences() const { return ends_.back(); }

  const std::vector<DataComponent>& components() const { return components_; }

  // What the globs matched, in the order read.
  const std::vector<std::string>& files() const { return files_; }

  const DataSurvey& survey() const { return survey_; }

  // Reads the rows, but no token file.
  DataCounts Count() const;

  // 16 hex digits that change with the tokens, their labels and packing, but not with where the
  // files lie or how text was saved. A token file of over 2^20 tokens counts by its size and 64
  // samples. Checkpoints keep this, so it is the same in every version.
  std::string fingerprint() const;

  // Writes the sequences at `count` positions from `first` as two [count, seq_len] arrays. Targets
  // are already shifted. Padding has input 0 and kUnscoredTarget. Fails on a token outside the
  // vocabulary.
  absl::Status Fill(int64_t first, int64_t count, std::span<int32_t> inputs,
                    std::span<int32_t> targets) const;

  // The lengths of the rows packed into the sequence at `position`; the rest of it is padding. A
  // piece of a token stream counts as one row.
  std::vector<int64_t> LengthsAt(int64_t position) const;

  // As SequenceSource::FirstLabel.
  std::optional<int32_t> FirstLabelAt(int64_t position) const;

  // Fails if Fill would for any of these positions. Reads at most one epoch.
  absl::Status Check(int64_t first, int64_t count) const;

 private:
  Dataset() = default;

  int64_t IndexAt(int64_t position) const;
  // A sequence's source, and its index there.
  std::pair<const SequenceSource*, int64_t> Locate(int64_t index) const;
  absl::Status Read(int64_t index, std::span<int32_t> inputs, std::span<int32_t> targets) const;

  DatasetOptions options_;
  std::vector<std::string> files_;
  Sources sources_;
  std::vector<int64_t> ends_;  // Sequences up to and including each source.
  std::vector<DataComponent> components_;
  std::vector<int64_t> component_starts_;  // Each one's first sequence.
  Mixture mixture_;
  DataSurvey survey_;
};

}  // namespace weft::trainer
