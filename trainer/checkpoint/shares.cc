#include "trainer/checkpoint/shares.h"

#include <algorithm>
#include <map>

namespace weft::trainer {
namespace {

// A smaller piece is not worth its entry in the manifest.
constexpr int64_t kMinPieceBytes = 1 << 20;

Window RowsOf(Window window, int64_t part, int64_t parts) {
  if (parts == 1) return window;
  const int64_t rows = window.shape[0];
  window.offset[0] += rows * part / parts;
  window.shape[0] = (rows * (part + 1) / parts) - (rows * part / parts);
  return window;
}

}  // namespace

std::vector<Piece> Shares::Add(DType dtype, absl::Span<const std::optional<Window>> held) {
  std::map<Shape, std::vector<int>> holders;  // By the window's offset.
  for (int rank = 0; rank < std::ssize(held); ++rank) {
    if (held[rank] && held[rank]->size() > 0) holders[held[rank]->offset].push_back(rank);
  }
  std::vector<Piece> pieces;
  for (auto& [offset, ranks] : holders) {
    const Window& window = *held[ranks[0]];
    const int64_t cuts = window.size() * SizeOf(dtype) / kMinPieceBytes;
    const int64_t parts = cuts < 2 ? 1 : std::min({cuts, window.shape[0], std::ssize(ranks)});
    std::ranges::stable_sort(ranks, {}, [&](int rank) { return bytes_[rank]; });
    for (int64_t part = 0; part < parts; ++part) {
      const int rank = ranks[part];
      pieces.push_back({rank, bytes_[rank], RowsOf(window, part, parts)});
      bytes_[rank] += pieces.back().window.size() * SizeOf(dtype);
    }
  }
  return pieces;
}

}  // namespace weft::trainer
