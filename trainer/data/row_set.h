// Tokenized rows, and the sequences that hold one or several of them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/dataset.h"
#include "trainer/data/source.h"
#include "trainer/data/text/row.h"
#include "trainer/data/token_cache.h"

namespace weft::trainer {

// Only where each row lies is kept in memory.
class RowSet final : public SequenceSource {
 public:
  // Appends the record of a row to `bytes`.
  static void Store(const Row& row, size_t file, int64_t line, int64_t vocab_size,
                    std::string& bytes);

  // `records` are those of `files`. Adds to `survey`.
  static absl::StatusOr<std::unique_ptr<RowSet>> Open(TokenBytes records, DataFiles files,
                                                      const DatasetOptions& options,
                                                      DataSurvey& survey);

  int64_t size() const override { return std::ssize(packs_.empty() ? offsets_ : packs_); }
  uint64_t Fingerprint() const override;
  void AddTo(DataCounts& counts) const override;
  std::vector<int64_t> Lengths(int64_t index) const override;
  absl::Status Read(int64_t index, std::span<int32_t> inputs,
                    std::span<int32_t> targets) const override;

 private:
  // A record is this, the row's tokens and its labels.
  struct Header {
    uint32_t length;
    uint32_t file;
    int64_t line;
    int64_t first_scored;  // `length` if no token is.
    RowFacts facts;
  };

  RowSet(TokenBytes records, const DatasetOptions& options);

  Header HeaderAt(size_t offset) const;
  size_t SizeOf(const Header& header) const {
    return sizeof(Header) + (2 * token_bytes_ * header.length);
  }
  Row RowAt(size_t offset, int64_t most_tokens) const;
  void ForEachRecord(absl::FunctionRef<void(size_t offset, const Header&)> visit) const;
  std::span<const size_t> OffsetsOf(int64_t index) const;
  void Pack(std::span<const int32_t> lengths);

  TokenBytes records_;
  int64_t token_bytes_;
  int64_t seq_len_;
  bool drops_long_rows_;
  std::vector<size_t> offsets_;  // Of the rows in use, sequence by sequence.
  std::vector<size_t> packs_;    // Where in offsets_ each sequence starts, if rows are packed.
};

}  // namespace weft::trainer
