#include "trainer/data/hold_out.h"

#include <algorithm>
#include <cmath>
#include <deque>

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
  for_each_digest([&](std::optional<uint64_t> digest) {
    held_out.push_back(false);
    if (digest) digests.push_back(*digest);
  });
  const int64_t count = HeldOutCount(std::ssize(digests), fraction);
  if (count == 0) return held_out;
  std::nth_element(digests.begin(), digests.begin() + count - 1, digests.end());
  const uint64_t last = digests[count - 1];
  // All copies of the last row go to one side: the one that comes nearer to `count`, as long as
  // neither side is left empty.
  const int64_t without =
      std::ranges::count_if(digests, [&](uint64_t each) { return each < last; });
  const int64_t with = without + std::ranges::count(digests, last);
  const bool takes_last =
      with < std::ssize(digests) && (without == 0 || with - count <= count - without);
  size_t row = 0;
  for_each_digest([&](std::optional<uint64_t> digest) {
    held_out[row++] = digest && (takes_last ? digest <= last : digest < last);
  });
  return held_out;
}

EvenShare::EvenShare(int64_t all, double fraction, bool is_held_out)
    : all_(all), is_held_out_(is_held_out), size_(HeldOutCount(all, fraction)) {
  if (!is_held_out) size_ = all - size_;
}

// With k of n held out, item i is held out if floor((i + 1) k / n) > floor(i k / n). These are
// the two inverses of that.
int64_t EvenShare::IndexInList(int64_t index) const {
  const absl::int128 all = all_;
  return static_cast<int64_t>(is_held_out_ ? (((index + 1) * all) - 1) / size_
                                           : index * all / size_);
}

uint64_t StreamShare::Fingerprint() const {
  Digest digest;
  digest.Add(stream_->Fingerprint());
  digest.Add(share_.Fingerprint());
  return digest.value();
}

void StreamShare::AddTo(DataCounts& counts) const {
  const int64_t tokens = size() == 0 ? 0 : size() * Lengths(0)[0];
  counts.tokens += tokens;
  counts.scored += tokens;
}

}  // namespace weft::trainer
