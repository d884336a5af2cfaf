#include "trainer/data/hold_out.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <utility>

#include "absl/numeric/int128.h"
#include "trainer/data/digest.h"

namespace weft::trainer {
namespace {

// Each side gets at least one, if there are two.
int64_t HeldOutCount(int64_t size, double fraction) {
  if (fraction == 0 || size < 2) return 0;
  return std::clamp<int64_t>(std::llround(fraction * static_cast<double>(size)), 1, size - 1);
}

}  // namespace

std::vector<bool> HeldOutRows(double fraction, RowDigests for_each_digest) {
  std::deque<uint64_t> digests;
  std::vector<bool> held_out;
  for_each_digest([&](uint64_t digest) {
    held_out.push_back(false);
    if (fraction > 0) digests.push_back(digest);
  });
  const int64_t count = HeldOutCount(std::ssize(held_out), fraction);
  if (count == 0) return held_out;
  std::nth_element(digests.begin(), digests.begin() + count - 1, digests.end());
  const uint64_t last = digests[count - 1];
  int64_t ties = std::count(digests.begin(), digests.begin() + count, last);
  size_t row = 0;
  for_each_digest(
      [&](uint64_t digest) { held_out[row++] = digest < last || (digest == last && ties-- > 0); });
  return held_out;
}

StreamShare::StreamShare(std::shared_ptr<const SequenceSource> stream, double fraction,
                         bool is_held_out)
    : stream_(std::move(stream)),
      is_held_out_(is_held_out),
      size_(HeldOutCount(stream_->size(), fraction)) {
  if (!is_held_out) size_ = stream_->size() - size_;
}

// With k of n held out, sequence i is held out if floor((i + 1) k / n) > floor(i k / n). These are
// the two inverses of that.
int64_t StreamShare::IndexInStream(int64_t index) const {
  const absl::int128 all = stream_->size();
  return static_cast<int64_t>(is_held_out_ ? (((index + 1) * all) - 1) / size_
                                           : index * all / size_);
}

uint64_t StreamShare::Fingerprint() const {
  Digest digest;
  digest.Add(stream_->Fingerprint());
  digest.Add(is_held_out_ ? ~size_ : size_);
  return digest.value();
}

void StreamShare::AddTo(DataCounts& counts) const {
  const int64_t tokens = size_ == 0 ? 0 : size_ * Lengths(0)[0];
  counts.tokens += tokens;
  counts.scored += tokens;
}

}  // namespace weft::trainer
