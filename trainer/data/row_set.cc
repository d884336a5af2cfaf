#include "trainer/data/row_set.h"

#include <algorithm>
#include <cstring>
#include <map>
#include <numeric>
#include <string_view>
#include <type_traits>
#include <utility>

#include "absl/memory/memory.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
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

}  // namespace

void RowSet::Store(const Row& row, size_t file, int64_t line, int64_t vocab_size,
                   std::string& bytes) {
  static_assert(std::has_unique_object_representations_v<Header>, "padding would be stored");
  size_t first_scored = std::min<size_t>(1, row.labels.size());
  while (first_scored < row.labels.size() && row.labels[first_scored] < 0) ++first_scored;
  const Header header = {static_cast<uint32_t>(row.tokens.size()), static_cast<uint32_t>(file),
                         line, static_cast<int64_t>(first_scored), row.facts};
  bytes.append(reinterpret_cast<const char*>(&header), sizeof(header));
  StoreTokens(row.tokens, BytesPerToken(vocab_size), bytes);
  StoreTokens(row.labels, BytesPerToken(vocab_size), bytes);
}

RowSet::RowSet(TokenBytes records, const DatasetOptions& options)
    : records_(std::move(records)),
      token_bytes_(BytesPerToken(options.vocab_size)),
      seq_len_(options.seq_len),
      drops_long_rows_(options.overflow == Overflow::kDrop) {}

absl::StatusOr<std::unique_ptr<RowSet>> RowSet::Open(TokenBytes records, DataFiles files,
                                                     const DatasetOptions& options,
                                                     DataSurvey& survey) {
  auto rows = absl::WrapUnique(new RowSet(std::move(records), options));
  std::vector<bool> has_rows(files.size());
  std::vector<int32_t> lengths;
  rows->ForEachRecord([&](size_t offset, const Header& header) {
    has_rows.at(header.file) = true;
    const bool is_long = header.length > options.seq_len;
    if (is_long) {
      if (survey.long_rows++ == 0)
        survey.first_long_row = absl::StrCat(files[header.file].path, ": line ", header.line);
      survey.longest_row = std::max<int64_t>(survey.longest_row, header.length);
      if (rows->drops_long_rows_) return;
    }
    if (header.first_scored == header.length) {
      ++survey.unscored_rows;
    } else if (header.first_scored >= options.seq_len) {
      ++survey.rows_truncated_to_unscored;
    }
    survey.marked_rows += header.facts.has_loss_marks ? 1 : 0;
    survey.unpacked_rows += header.facts.was_packed ? 1 : 0;
    survey.rows_with_own_ends += header.facts.has_own_ends ? 1 : 0;
    survey.reads_bytes |= header.facts.is_text && options.tokenizer_folder.empty();
    survey.dropped_reasoning += header.facts.dropped_reasoning;
    for (const int32_t token : {header.facts.end_of_turn, header.facts.end_of_text}) {
      if (token >= 0) survey.stop_tokens.insert(token);
    }
    rows->offsets_.push_back(offset);
    if (options.pack) lengths.push_back(std::min<int64_t>(header.length, options.seq_len));
  });
  for (size_t file = 0; file < files.size(); ++file) {
    if (!has_rows[file]) return InvalidArgument(files[file].path, ": is empty");
  }
  if (!lengths.empty()) rows->Pack(lengths);
  return rows;
}

void RowSet::Pack(std::span<const int32_t> lengths) {
  const std::vector<size_t> sequence_of = BestFit(lengths, seq_len_);
  packs_.resize(std::ranges::max(sequence_of) + 1);
  for (const size_t sequence : sequence_of) ++packs_[sequence];
  std::partial_sum(packs_.begin(), packs_.end(), packs_.begin());
  std::vector<size_t> packed(offsets_.size());
  for (size_t row = offsets_.size(); row-- > 0;) packed[--packs_[sequence_of[row]]] = offsets_[row];
  offsets_ = std::move(packed);
}

RowSet::Header RowSet::HeaderAt(size_t offset) const {
  Header header{};
  std::memcpy(&header, &records_.bytes()[offset], sizeof(header));
  return header;
}

Row RowSet::RowAt(size_t offset, int64_t most_tokens) const {
  const int64_t length = HeaderAt(offset).length;
  const std::string_view bytes = records_.bytes().substr(offset + sizeof(Header));
  Row row;
  row.tokens.resize(std::min(length, most_tokens));
  row.labels.resize(row.tokens.size());
  LoadTokens(bytes, token_bytes_, row.tokens);
  LoadTokens(bytes.substr(length * token_bytes_), token_bytes_, row.labels);
  return row;
}

void RowSet::ForEachRecord(absl::FunctionRef<void(size_t, const Header&)> visit) const {
  constexpr size_t kEvictEvery = size_t{8} << 20;
  const std::string_view bytes = records_.bytes();
  for (size_t offset = 0, evicted = 0; offset < bytes.size();) {
    const Header header = HeaderAt(offset);
    visit(offset, header);
    offset += SizeOf(header);
    if (offset < evicted + kEvictEvery && offset < bytes.size()) continue;
    records_.Evict(bytes.substr(evicted, offset - evicted));
    evicted = offset;
  }
}

std::span<const size_t> RowSet::OffsetsOf(int64_t index) const {
  if (packs_.empty()) return {&offsets_[index], 1};
  const size_t end = index + 1 < size() ? packs_[index + 1] : offsets_.size();
  return {&offsets_[packs_[index]], end - packs_[index]};
}

uint64_t RowSet::Fingerprint() const {
  Digest digest;
  ForEachRecord([&](size_t offset, const Header& header) {
    const Row row = RowAt(offset, header.length);
    digest.Add(row.tokens.size());
    digest.Add(row.tokens);
    digest.Add(row.labels);
  });
  if (!packs_.empty()) digest.Add(packs_.size());
  return digest.value();
}

void RowSet::AddTo(DataCounts& counts) const {
  ForEachRecord([&](size_t offset, const Header& header) {
    if (drops_long_rows_ && header.length > seq_len_) return;
    const std::vector<int32_t> labels = RowAt(offset, seq_len_).labels;
    ++counts.rows;
    counts.tokens += std::ssize(labels);
    for (size_t i = 1; i < labels.size(); ++i) counts.scored += labels[i] >= 0 ? 1 : 0;
  });
}

std::vector<int64_t> RowSet::Lengths(int64_t index) const {
  std::vector<int64_t> lengths;
  for (const size_t offset : OffsetsOf(index)) {
    lengths.push_back(std::min<int64_t>(HeaderAt(offset).length, seq_len_));
    records_.Evict(records_.bytes().substr(offset, sizeof(Header)));
  }
  return lengths;
}

absl::Status RowSet::Read(int64_t index, std::span<int32_t> inputs,
                          std::span<int32_t> targets) const {
  std::ranges::fill(inputs, 0);
  std::ranges::fill(targets, kUnscoredTarget);
  size_t start = 0;
  for (const size_t offset : OffsetsOf(index)) {
    const Row row = RowAt(offset, seq_len_);
    records_.Evict(records_.bytes().substr(offset, SizeOf(HeaderAt(offset))));
    for (size_t i = 0; i < row.tokens.size(); ++i) {
      inputs[start + i] = row.tokens[i];
      if (i > 0) targets[start + i - 1] = row.labels[i];
    }
    start += row.tokens.size();
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
