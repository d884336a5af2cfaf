#include "trainer/data/row_set.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <optional>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
#include "trainer/data/hold_out.h"
#include "trainer/data/text/stored_tokens.h"

namespace weft::trainer {
namespace {

// Gives each row in turn the fullest sequence that has room for it, and returns their numbers. A
// resumed run must find the same sequences, so this may never change.
std::vector<size_t> BestFit(std::span<const int32_t> lengths, int64_t seq_len) {
  std::map<int64_t, std::vector<size_t>> by_room;
  std::vector<size_t> sequence_of;
  size_t sequences = 0;
  for (const int32_t length : lengths) {
    auto fullest = by_room.lower_bound(length);
    if (fullest == by_room.end()) fullest = by_room.try_emplace(seq_len, 1, sequences++).first;
    const int64_t room = fullest->first - length;
    sequence_of.push_back(fullest->second.back());
    fullest->second.pop_back();
    if (fullest->second.empty()) by_room.erase(fullest);
    by_room[room].push_back(sequence_of.back());
  }
  return sequence_of;
}

void AddToSurvey(const RowFacts& facts, const DatasetOptions& options, DataSurvey& survey) {
  survey.marked_rows += facts.has_loss_marks ? 1 : 0;
  survey.unpacked_rows += facts.was_packed ? 1 : 0;
  survey.rows_with_own_ends += facts.has_own_ends ? 1 : 0;
  survey.rows_with_special_tokens += facts.spells_special_token ? 1 : 0;
  survey.messages_with_system_field +=
      facts.has_system_field && facts.shape == RowShape::kMessages ? 1 : 0;
  survey.chats_read_as_text += facts.passes_over_chat ? 1 : 0;
  survey.reads_bytes |= facts.shape != RowShape::kTokens && options.tokenizer_folder.empty();
  survey.dropped_reasoning += facts.dropped_reasoning;
  for (const int32_t token : facts.stop_tokens) {
    if (token >= 0) survey.stop_tokens.insert(token);
  }
}

}  // namespace

void RowSet::Store(const Row& row, size_t file, int64_t line, int64_t vocab_size,
                   std::string& bytes) {
  static_assert(std::has_unique_object_representations_v<Header>, "padding would be stored");
  size_t first_scored = std::min<size_t>(1, row.labels.size());
  while (first_scored < row.labels.size() && row.labels[first_scored] < 0) ++first_scored;
  const Header header = {static_cast<uint32_t>(row.tokens.size()), static_cast<uint32_t>(file),
                         line, static_cast<uint32_t>(first_scored), row.facts};
  bytes.append(reinterpret_cast<const char*>(&header), sizeof(header));
  StoreTokens(row.tokens, BytesPerToken(vocab_size), bytes);
  StoreTokens(row.labels, BytesPerToken(vocab_size), bytes);
}

RowSet::RowSet(TokenBytes records, const DatasetOptions& options)
    : records_(std::move(records)),
      token_bytes_(BytesPerToken(options.vocab_size)),
      seq_len_(options.seq_len),
      overflow_(options.overflow) {}

absl::StatusOr<std::unique_ptr<RowSet>> RowSet::Open(TokenBytes records, DataFiles files,
                                                     const DatasetOptions& options,
                                                     DataSurvey& survey) {
  auto rows = absl::WrapUnique(new RowSet(std::move(records), options));
  WEFT_RETURN_IF_ERROR(rows->CheckFiles(files));
  rows->ChooseRows(options, survey);
  std::vector<int32_t> lengths;
  rows->ForEachRecord([&](size_t row, size_t offset, const Header& header) {
    if (!rows->is_used_[row]) return;
    const bool is_long = header.length > options.seq_len;
    const bool is_split = rows->IsSplit(header);
    survey.long_rows += is_long ? 1 : 0;
    survey.split_rows += is_split ? 1 : 0;
    if (is_split) rows->choices_ = Mix64(rows->choices_ + 1);
    if (is_long && !is_split) {
      const DataFile& file = files[header.file];
      if (survey.first_long_row.empty())
        survey.first_long_row = absl::StrCat(file.path, ": ", file.unit(), " ", header.line);
      survey.longest_row = std::max<int64_t>(survey.longest_row, header.length);
      rows->is_used_[row] = options.overflow != Overflow::kDrop;
      if (!rows->is_used_[row]) return;
    }
    if (header.first_scored == header.length) {
      ++survey.unscored_rows;
    } else if (header.first_scored >= options.seq_len && !is_split) {
      ++survey.rows_truncated_to_unscored;
    }
    AddToSurvey(header.facts, options, survey);
    for (int64_t number = 0; number < rows->PiecesOf(header); ++number) {
      rows->pieces_.push_back({offset / Piece::kOffsetUnit, static_cast<uint64_t>(number)});
      if (options.pack) lengths.push_back(static_cast<int32_t>(rows->LengthOf(header, number)));
    }
  });
  if (!lengths.empty()) rows->Pack(lengths);
  return rows;
}

absl::Status RowSet::CheckFiles(DataFiles files) const {
  std::vector<std::optional<FieldSet>> found(files.size());
  ForEachRecord([&](size_t, size_t, const Header& header) {
    found.at(header.file) = found.at(header.file).value_or(0) | header.facts.found_fields;
  });
  for (size_t i = 0; i < files.size(); ++i) {
    // A shard may have no rows. But empty JSONL cannot be told from a download that failed.
    if (!found[i] && (files[i].syntax == RowSyntax::kJsonLines || records_.bytes().empty()))
      return InvalidArgument(files[i].path, ": is empty: it has no row of data");
  }
  return CheckMappedFieldsExist(files, found);
}

// Leaves is_used_ true for the rows on this data set's side of data.valid_fraction.
void RowSet::ChooseRows(const DatasetOptions& options, DataSurvey& survey) {
  // A row that is dropped, or that scores nothing, would be of no use in validation.
  const auto is_scored = [&](const Header& header) {
    if (header.length <= seq_len_ || IsSplit(header)) return header.first_scored < header.length;
    return overflow_ != Overflow::kDrop && header.first_scored < seq_len_;
  };
  is_used_ = HeldOutRows(options.valid_fraction, [&](auto visit) {
    ForEachRecord([&](size_t, size_t offset, const Header& header) {
      if (options.valid_fraction == 0 || !is_scored(header)) return visit(std::nullopt);
      Digest digest;
      digest.Add(RowAt(offset, 0, header.length).tokens);
      visit(digest.value());
    });
  });
  const int64_t held_out = std::count(is_used_.begin(), is_used_.end(), true);
  choices_ = options.reads_held_out ? ~held_out : held_out;
  if (options.reads_held_out) return;
  survey.held_out_rows += held_out;
  is_used_.flip();
}

void RowSet::Pack(std::span<const int32_t> lengths) {
  const std::vector<size_t> sequence_of = BestFit(lengths, seq_len_);
  packs_.resize(std::ranges::max(sequence_of) + 1);
  for (const size_t sequence : sequence_of) ++packs_[sequence];
  std::partial_sum(packs_.begin(), packs_.end(), packs_.begin());
  std::deque<Piece> packed(pieces_.size());
  for (size_t i = pieces_.size(); i-- > 0;) packed[--packs_[sequence_of[i]]] = pieces_[i];
  pieces_ = std::move(packed);
}

RowSet::Header RowSet::HeaderAt(size_t offset) const {
  Header header{};
  std::memcpy(&header, &records_.bytes()[offset], sizeof(header));
  return header;
}

// An answer that is cut off from its question would teach something else, so only documents split.
bool RowSet::IsSplit(const Header& header) const {
  const bool is_document = header.facts.shape == RowShape::kText ||
                           (header.facts.shape == RowShape::kTokens && header.first_scored == 1 &&
                            !header.facts.has_loss_marks);
  return overflow_ == Overflow::kSplit && is_document && header.length > seq_len_ &&
         header.length <= seq_len_ * Piece::kMostInRow;
}

int64_t RowSet::PiecesOf(const Header& header) const {
  const int64_t targets = int64_t{header.length} - 1;
  return IsSplit(header) ? (targets + seq_len_ - 1) / seq_len_ : 1;
}

int64_t RowSet::LengthOf(const Header& header, int64_t number) const {
  return std::min(header.length - (number * seq_len_), seq_len_);
}

Row RowSet::RowAt(size_t offset, int64_t first, int64_t count) const {
  const int64_t length = HeaderAt(offset).length;
  const std::string_view bytes =
      records_.bytes().substr(offset + sizeof(Header) + (first * token_bytes_));
  Row row;
  row.tokens.resize(std::min(length - first, count));
  row.labels.resize(row.tokens.size());
  LoadTokens(bytes, token_bytes_, row.tokens);
  LoadTokens(bytes.substr(length * token_bytes_), token_bytes_, row.labels);
  return row;
}

Row RowSet::RowOf(size_t offset, int64_t number) const {
  return RowAt(offset, number * seq_len_, IsSplit(HeaderAt(offset)) ? seq_len_ + 1 : seq_len_);
}

void RowSet::ForEachRecord(absl::FunctionRef<void(size_t, size_t, const Header&)> visit) const {
  constexpr size_t kEvictEvery = size_t{8} << 20;
  const std::string_view bytes = records_.bytes();
  for (size_t row = 0, offset = 0, evicted = 0; offset < bytes.size(); ++row) {
    const Header header = HeaderAt(offset);
    visit(row, offset, header);
    offset += SizeOf(header);
    if (offset < evicted + kEvictEvery && offset < bytes.size()) continue;
    records_.Evict(bytes.substr(evicted, offset - evicted));
    evicted = offset;
  }
}

std::pair<size_t, size_t> RowSet::RangeOf(int64_t index) const {
  if (packs_.empty()) return {index, index + 1};
  return {packs_[index], index + 1 < size() ? packs_[index + 1] : pieces_.size()};
}

uint64_t RowSet::Fingerprint() const {
  Digest digest;
  ForEachRecord([&](size_t, size_t offset, const Header& header) {
    const Row row = RowAt(offset, 0, header.length);
    digest.Add(row.tokens.size());
    digest.Add(row.tokens);
    digest.Add(row.labels);
  });
  if (!packs_.empty()) digest.Add(packs_.size());
  if (choices_ != 0) digest.Add(choices_);
  return digest.value();
}

void RowSet::AddTo(DataCounts& counts) const {
  ForEachRecord([&](size_t row, size_t offset, const Header& header) {
    if (!is_used_[row]) return;
    ++counts.rows;
    for (int64_t number = 0; number < PiecesOf(header); ++number) {
      const std::vector<int32_t> labels = RowOf(offset, number).labels;
      counts.tokens += LengthOf(header, number);
      for (size_t i = 1; i < labels.size(); ++i) counts.scored += labels[i] >= 0 ? 1 : 0;
    }
  });
}

std::vector<int64_t> RowSet::Lengths(int64_t index) const {
  std::vector<int64_t> lengths;
  for (auto [at, end] = RangeOf(index); at < end; ++at) {
    const Piece piece = pieces_[at];
    lengths.push_back(LengthOf(HeaderAt(piece.offset()), piece.number));
    records_.Evict(records_.bytes().substr(piece.offset(), sizeof(Header)));
  }
  return lengths;
}

std::optional<int32_t> RowSet::FirstLabel(int64_t index) const {
  const Piece piece = pieces_[RangeOf(index).first];
  const Row row = RowAt(piece.offset(), piece.number * seq_len_, 1);
  return row.labels.empty() ? kUnscoredTarget : row.labels[0];
}

absl::Status RowSet::Read(int64_t index, std::span<int32_t> inputs,
                          std::span<int32_t> targets) const {
  std::ranges::fill(inputs, 0);
  std::ranges::fill(targets, kUnscoredTarget);
  int64_t start = 0;
  for (auto [at, end] = RangeOf(index); at < end; ++at) {
    const Piece piece = pieces_[at];
    const Header header = HeaderAt(piece.offset());
    const Row row = RowOf(piece.offset(), piece.number);
    records_.Evict(records_.bytes().substr(piece.offset(), SizeOf(header)));
    const int64_t length = LengthOf(header, piece.number);
    std::copy_n(row.tokens.begin(), length, inputs.begin() + start);
    if (length > 0) std::copy(row.labels.begin() + 1, row.labels.end(), targets.begin() + start);
    start += length;
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
