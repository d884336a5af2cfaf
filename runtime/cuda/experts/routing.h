// Sorts the choices that name a rank's experts, by expert and then by token. Each then has a *row*:
// its place in that order. How many rows there are is known only on the device.
#pragma once

#include <cuda_runtime_api.h>

#include <cstddef>
#include <cstdint>

namespace weft::runtime::cuda::experts {

struct RoutingShape {
  // A warp looks for one expert in a chunk of this many choices.
  static constexpr int kChunk = 2048;

  constexpr int64_t choices() const { return tokens * picks; }
  constexpr int64_t chunks() const { return choices() / kChunk + 1; }
  constexpr bool Holds(int32_t expert) const {
    return expert >= first_expert && expert < first_expert + experts;
  }
  int64_t WorkspaceBytes() const { return (3 * choices() + experts * chunks() + 1) * 4; }

  int64_t tokens;
  int64_t picks;
  int64_t first_expert;
  int64_t experts;
};

// Lists in device memory.
struct Routing {
  Routing(const RoutingShape& sizes, const int32_t* choices, std::byte* workspace)
      : shape(sizes),
        expert_of_choice(choices),
        row_of_choice(reinterpret_cast<int32_t*>(workspace)),
        choice_of_row(row_of_choice + shape.choices()),
        token_of_row(choice_of_row + shape.choices()),
        first_rows(token_of_row + shape.choices()) {}

  RoutingShape shape;
  const int32_t* expert_of_choice;
  int32_t* row_of_choice;  // Written only for choices that the rank holds.
  int32_t* choice_of_row;
  int32_t* token_of_row;
  int32_t* first_rows;  // [experts, chunks], and then the number of rows.
};

// Fills in the lists.
cudaError_t LaunchSortChoices(cudaStream_t stream, const Routing& routing);

// A range of the sorted rows that fits in the workspace at once. It starts at row `first`, and
// numbers its own rows from 0.
struct Round {
  Round(const Routing& routing, int64_t first_row, int64_t most_rows)
      : first_rows(routing.first_rows),
        choices(routing.choice_of_row + first_row),
        tokens(routing.token_of_row + first_row),
        chunks(static_cast<int>(routing.shape.chunks())),
        experts(static_cast<int>(routing.shape.experts)),
        first(static_cast<int>(first_row)),
        capacity(static_cast<int>(most_rows)) {}

  // Only kernels may call these two. An expert's rows end where the next one's start.
  constexpr int StartOf(int expert) const {
    const int row = first_rows[int64_t{expert} * chunks] - first;
    return row < 0 ? 0 : row < capacity ? row : capacity;
  }
  constexpr int rows() const { return StartOf(experts); }

  // The grid for a kernel whose blocks loop over at most `items`. Rounds after the first are nearly
  // always empty, so they get only as many blocks as an H100 starts at once.
  dim3 GridFor(int64_t items) const {
    const int64_t most = first == 0 ? 1 << 20 : 2 * 132;
    return dim3(items < 1 ? 1 : items < most ? items : most);
  }

  const int32_t* first_rows;
  const int32_t* choices;  // Of each row.
  const int32_t* tokens;
  int chunks;
  int experts;
  int first;
  int capacity;
};

}  // namespace weft::runtime::cuda::experts
