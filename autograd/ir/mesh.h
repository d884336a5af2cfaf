// A grid of ranks with named axes.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/types/span.h"

namespace weft {

// The axis that batches are split over by default.
inline constexpr std::string_view kDataAxis = "dp";

// `pipeline` adds this axis, outermost, and puts each value on one slice of it.
inline constexpr std::string_view kPipelineAxis = "pp";

// An outermost axis of this name counts microbatches, which run one after another on the same
// ranks. Sharding treats them as if they were ranks, and so finds every sum over them. `pipeline`
// then unrolls them, and those sums become gradient accumulation.
inline constexpr std::string_view kMicrobatchAxis = "microbatch";

struct MeshAxis {
  std::string name;
  int64_t size = 1;

  bool operator==(const MeshAxis&) const = default;
};

// Immutable and cheap to copy. The last axis varies fastest, so its ranks are neighbours.
class Mesh {
 public:
  // One rank and no axes.
  Mesh();
  // `ranks` lists the grid in row-major order. Empty means 0, 1, 2 and so on.
  explicit Mesh(std::vector<MeshAxis> axes, std::vector<int64_t> ranks = {});

  // Every other method assumes that the mesh is valid.
  absl::Status Validate() const;

  absl::Span<const MeshAxis> axes() const;
  std::optional<int> FindAxis(std::string_view name) const;
  int64_t size() const;

  int64_t RankAt(int64_t position) const;
  std::optional<int64_t> PositionOf(int64_t rank) const;
  bool Contains(int64_t rank) const { return PositionOf(rank).has_value(); }
  bool Contains(const Mesh& other) const;
  // How far apart, in positions, neighbours along `axis` are.
  int64_t Stride(int axis) const;

  // The sub-mesh with coordinates in [begin, end) along `axis`.
  Mesh Slice(int axis, int64_t begin, int64_t end) const;

  std::string ToString() const;  // "[dp=2, tp=2]" or "[tp=2] ranks [2,3]"
  bool operator==(const Mesh& other) const;

 private:
  struct Grid;
  std::shared_ptr<const Grid> grid_;
};

}  // namespace weft
