// A router's choices, sorted by expert. Each choice of one of this rank's experts is a *row*.
#pragma once

#include <algorithm>
#include <cstdint>

#include "runtime/cpu/math/sizes.h"

namespace weft::runtime::inline math {

struct RoutingShape {
  int64_t choices() const { return tokens * picks; }

  int64_t tokens = 0;
  int64_t picks = 0;  // For each token.
  Range experts;      // Those that this rank holds.
};

// Some rows, which are numbered from 0 here, and the experts that they belong to.
struct RowGroups {
  Range RowsOf(int64_t expert) const {
    const auto edge = [&](int64_t i) { return std::clamp<int64_t>(starts[i] - first, 0, rows); };
    return {edge(expert), edge(expert + 1)};
  }

  int64_t rows;
  int64_t experts;
  const int32_t* choices;  // For each row, its index in [tokens, picks].
  const int32_t* tokens;   // For each row, its token.
  const int32_t* starts;   // Each expert's first row, before `first` is subtracted.
  int64_t first;
};

// Rows are in order of expert, and then of token. Experts count from this rank's first.
class Routing {
 public:
  static int64_t WorkspaceBytes(const RoutingShape& shape);

  // Sorts into the workspace, which must outlive this.
  Routing(const RoutingShape& shape, const int32_t* choices, void* workspace);

  int64_t rows() const { return starts_[experts_]; }
  // `expert` may be one past the last, which gives rows().
  int64_t FirstRowOf(int64_t expert) const { return starts_[expert]; }

  RowGroups Groups(Range rows, Range experts) const {
    return {.rows = rows.size(),
            .experts = experts.size(),
            .choices = choices_ + rows.begin,
            .tokens = tokens_ + rows.begin,
            .starts = starts_ + experts.begin,
            .first = rows.begin};
  }
  RowGroups Groups(Range rows) const { return Groups(rows, {0, experts_}); }
  RowGroups Groups() const { return Groups({0, rows()}); }

 private:
  int64_t experts_;
  int32_t* choices_;
  int32_t* tokens_;
  int32_t* starts_;
};

}  // namespace weft::runtime::inline math
