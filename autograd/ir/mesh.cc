#include "autograd/ir/mesh.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "autograd/base/types.h"

namespace weft {
namespace {

constexpr int64_t kMaxRanks = int64_t{1} << 32;

bool IsAxisName(std::string_view name) {
  return !name.empty() && absl::ascii_isalpha(name.front()) &&
         std::ranges::all_of(name, [](char c) { return absl::ascii_isalnum(c) || c == '_'; });
}

}  // namespace

struct Mesh::Grid {
  std::vector<MeshAxis> axes;
  int64_t size = 1;            // 0 if the axes' sizes make no sense.
  std::vector<int64_t> ranks;  // Empty where they count up from `first`.
  int64_t first = 0;
  absl::flat_hash_map<int64_t, int64_t> positions;
};

Mesh::Mesh() {
  static const auto* const kSingle = new std::shared_ptr<const Grid>(std::make_shared<Grid>());
  grid_ = *kSingle;
}

Mesh::Mesh(std::vector<MeshAxis> axes, std::vector<int64_t> ranks) {
  auto grid = std::make_shared<Grid>();
  for (const MeshAxis& axis : axes) {
    const bool fits = axis.size > 0 && grid->size <= kMaxRanks / axis.size;
    grid->size = fits ? grid->size * axis.size : 0;
  }
  grid->axes = std::move(axes);
  bool in_order =
      !ranks.empty() && std::ssize(ranks) == grid->size && ranks[0] >= 0 && ranks[0] < kMaxRanks;
  for (int64_t i = 0; i < std::ssize(ranks); ++i) in_order = in_order && ranks[i] == ranks[0] + i;
  if (in_order) {
    grid->first = ranks[0];
  } else {
    for (int64_t i = 0; i < std::ssize(ranks); ++i) grid->positions[ranks[i]] = i;
    grid->ranks = std::move(ranks);
  }
  grid_ = std::move(grid);
}

absl::Status Mesh::Validate() const {
  const auto refuse = [&](const auto&... why) {
    return InvalidArgument("mesh ", ToString(), ": ", why...);
  };
  if (size() == 0) return refuse("each axis needs at least 1 rank, and the whole at most 2^32");
  for (int axis = 0; axis < std::ssize(axes()); ++axis) {
    const std::string& name = axes()[axis].name;
    if (!IsAxisName(name)) return refuse("\"", name, "\" is not a word, so it cannot name an axis");
    if (FindAxis(name) != axis) return refuse("two axes are named ", name);
    if (name == kMicrobatchAxis && axis != 0) return refuse("the ", name, " axis must come first");
  }
  if (grid_->ranks.empty()) return absl::OkStatus();
  if (std::ssize(grid_->ranks) != size()) return refuse("the axes make ", size(), " ranks");
  if (std::ssize(grid_->positions) != size()) return refuse("a rank appears twice");
  if (std::ranges::min(grid_->ranks) < 0) return refuse("a rank is negative");
  return absl::OkStatus();
}

absl::Span<const MeshAxis> Mesh::axes() const { return grid_->axes; }

std::optional<int> Mesh::FindAxis(std::string_view name) const {
  const auto found = std::ranges::find(grid_->axes, name, &MeshAxis::name);
  if (found == grid_->axes.end()) return std::nullopt;
  return static_cast<int>(found - grid_->axes.begin());
}

int64_t Mesh::size() const { return grid_->size; }

int64_t Mesh::RankAt(int64_t position) const {
  return grid_->ranks.empty() ? grid_->first + position : grid_->ranks[position];
}

std::optional<int64_t> Mesh::PositionOf(int64_t rank) const {
  if (grid_->ranks.empty()) {
    if (rank < grid_->first || rank - grid_->first >= size()) return std::nullopt;
    return rank - grid_->first;
  }
  const auto found = grid_->positions.find(rank);
  if (found == grid_->positions.end()) return std::nullopt;
  return found->second;
}

bool Mesh::Contains(const Mesh& other) const {
  if (grid_->ranks.empty() && other.grid_->ranks.empty())
    return other.RankAt(0) >= RankAt(0) && other.RankAt(other.size()) <= RankAt(size());
  for (int64_t position = 0; position < other.size(); ++position) {
    if (!Contains(other.RankAt(position))) return false;
  }
  return true;
}

int64_t Mesh::Stride(int axis) const {
  int64_t stride = 1;
  for (const MeshAxis& inner : axes().subspan(axis + 1)) stride *= inner.size;
  return stride;
}

Mesh Mesh::Slice(int axis, int64_t begin, int64_t end) const {
  std::vector<int64_t> ranks;
  for (int64_t position = 0; position < size(); ++position) {
    const int64_t coordinate = position / Stride(axis) % axes()[axis].size;
    if (coordinate >= begin && coordinate < end) ranks.push_back(RankAt(position));
  }
  std::vector<MeshAxis> sliced = grid_->axes;
  sliced[axis].size = end - begin;
  return Mesh(std::move(sliced), std::move(ranks));
}

std::string Mesh::ToString() const {
  const auto format = [](std::string* out, const MeshAxis& axis) {
    absl::StrAppend(out, axis.name, "=", axis.size);
  };
  std::string text = absl::StrCat("[", absl::StrJoin(axes(), ", ", format), "]");
  std::vector<int64_t> ranks = grid_->ranks;
  for (int64_t i = 0; grid_->first > 0 && i < size(); ++i) ranks.push_back(RankAt(i));
  if (!ranks.empty()) absl::StrAppend(&text, " ranks ", ShapeToString(ranks));
  return text;
}

bool Mesh::operator==(const Mesh& other) const {
  return grid_ == other.grid_ ||
         (grid_->first == other.grid_->first && grid_->axes == other.grid_->axes &&
          grid_->ranks == other.grid_->ranks);
}

}  // namespace weft
