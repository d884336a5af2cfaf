// How much memory a rank uses at each position of its program. The passes spend their budgets
// against one, and the runtime and `weft plan` read their peaks from one.
//
//   MemoryProfile memory(5);         position   0   1   2   3   4
//   memory.Add(0, 3, 100);           bytes     100 100 130  30   0
//   memory.Add(2, 4, 30);
#pragma once

#include <cstdint>
#include <vector>

namespace weft::autograd {

// Ranges leave out their end, and may be empty. Each call takes logarithmic time, or its square for
// the two searches.
class MemoryProfile {
 public:
  explicit MemoryProfile(int64_t positions);

  void Add(int64_t begin, int64_t end, int64_t bytes);

  int64_t At(int64_t position) const;
  int64_t Peak() const { return peak_[root_.index]; }
  bool StaysWithin(int64_t begin, int64_t end, int64_t limit) const;
  // The start of the longest range that ends at `end` and stays within `limit`. At least `begin`.
  int64_t FirstWithin(int64_t begin, int64_t end, int64_t limit) const;
  // The end of the longest such range that starts at `begin`. At most `end`.
  int64_t LastWithin(int64_t begin, int64_t end, int64_t limit) const;

 private:
  // A node of a segment tree, and the positions under it.
  struct Segment {
    int64_t index;
    int64_t begin;
    int64_t end;

    Segment Left() const { return {2 * index, begin, (begin + end) / 2}; }
    Segment Right() const { return {2 * index + 1, (begin + end) / 2, end}; }
  };

  void Add(const Segment& at, int64_t begin, int64_t end, int64_t bytes);
  bool StaysWithin(const Segment& at, int64_t begin, int64_t end, int64_t limit) const;

  Segment root_;
  std::vector<int64_t> added_;  // To all of a segment.
  std::vector<int64_t> peak_;   // Within it, leaving out what was added to the segments above.
};

}  // namespace weft::autograd
