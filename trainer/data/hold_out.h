// Chooses what data.valid_fraction holds out. The choice depends only on the data, and not on the
// seed or the layout, so that runs can be compared. A resumed run must make the same choice, so
// these rules may never change.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "trainer/data/source.h"

namespace weft::trainer {

// Gives its argument a digest of each row's tokens, in order, or nothing for a row that may not be
// held out.
using RowDigests = absl::FunctionRef<void(absl::FunctionRef<void(std::optional<uint64_t>)>)>;

// Whether each row is held out. Those with the least digests are, so copies of a row stay on one
// side, and adding or moving rows changes few choices.
std::vector<bool> HeldOutRows(double fraction, RowDigests for_each_digest);

// The items of a list that are held out, which are evenly spaced, or all the others.
class EvenShare {
 public:
  EvenShare(int64_t all, double fraction, bool is_held_out);

  int64_t size() const { return size_; }
  int64_t IndexInList(int64_t index) const;
  uint64_t Fingerprint() const { return is_held_out_ ? ~size_ : size_; }

 private:
  int64_t all_;
  bool is_held_out_;
  int64_t size_;
};

// Such a share of the sequences of a stream of tokens.
class StreamShare final : public SequenceSource {
 public:
  StreamShare(std::shared_ptr<const SequenceSource> stream, double fraction, bool is_held_out)
      : stream_(std::move(stream)), share_(stream_->size(), fraction, is_held_out) {}

  int64_t size() const override { return share_.size(); }
  uint64_t Fingerprint() const override;
  void AddTo(DataCounts& counts) const override;
  std::vector<int64_t> Lengths(int64_t index) const override {
    return stream_->Lengths(share_.IndexInList(index));
  }
  absl::Status Read(int64_t index, std::span<int32_t> inputs,
                    std::span<int32_t> targets) const override {
    return stream_->Read(share_.IndexInList(index), inputs, targets);
  }

 private:
  std::shared_ptr<const SequenceSource> stream_;
  EvenShare share_;
};

}  // namespace weft::trainer
