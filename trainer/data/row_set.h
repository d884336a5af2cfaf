// Tokenized rows, and the sequences that hold one or several of them.
#pragma once

#include <cstdint>
#include <deque>
#include <memory>
#include <span>
#include <string>
#include <utility>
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

  int64_t size() const override {
    return packs_.empty() ? std::ssize(pieces_) : std::ssize(packs_);
  }
  uint64_t Fingerprint() const override;
  void AddTo(DataCounts& counts) const override;
  std::vector<int64_t> Lengths(int64_t index) const override;
  std::optional<int32_t> FirstLabel(int64_t index) const override;
  absl::Status Read(int64_t index, std::span<int32_t> inputs,
                    std::span<int32_t> targets) const override;

 private:
  // A record is this, the row's tokens and its labels.
  struct Header {
    uint32_t length;
    uint32_t file;
    int64_t line;
    uint32_t first_scored;  // `length` if no token is.
    RowFacts facts;
  };

  // A whole row, or one sequence's worth of a row that is split. It fits in 8 bytes.
  struct Piece {
    static constexpr int64_t kMostInRow = int64_t{1} << 22;
    static constexpr size_t kOffsetUnit = 4;  // Every record's size is a multiple of this.

    size_t offset() const { return units * kOffsetUnit; }

    uint64_t units : 42;
    uint64_t number : 22;
  };

  RowSet(TokenBytes records, const DatasetOptions& options);

  absl::Status CheckFiles(DataFiles files) const;
  void ChooseRows(const DatasetOptions& options, DataSurvey& survey);
  void Pack(std::span<const int32_t> lengths);

  Header HeaderAt(size_t offset) const;
  size_t SizeOf(const Header& header) const {
    return sizeof(Header) + (2 * token_bytes_ * header.length);
  }
  bool IsSplit(const Header& header) const;
  int64_t PiecesOf(const Header& header) const;
  // The tokens of a piece that the model reads.
  int64_t LengthOf(const Header& header, int64_t number) const;
  // `count` tokens from `first`, or as many as there are.
  Row RowAt(size_t offset, int64_t first, int64_t count) const;
  // A piece that another follows has that one's first token too, as its last target.
  Row RowOf(size_t offset, int64_t number) const;
  // `visit` gets the number of each row, its offset and its header.
  void ForEachRecord(absl::FunctionRef<void(size_t, size_t, const Header&)> visit) const;
  // The half-open range of a sequence in pieces_.
  std::pair<size_t, size_t> RangeOf(int64_t index) const;

  TokenBytes records_;
  int64_t token_bytes_;
  int64_t seq_len_;
  Overflow overflow_;
  uint64_t choices_ = 0;       // For the fingerprint: how rows were held out and split.
  std::vector<bool> is_used_;  // For each record.
  // Sequence by sequence. A deque, since a vector needs twice the room while it grows.
  std::deque<Piece> pieces_;
  std::vector<size_t> packs_;  // Where in pieces_ each sequence starts, if rows are packed.
};

}  // namespace weft::trainer
