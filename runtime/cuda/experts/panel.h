// What a block reads and writes for one square tile of a grouped product. TensorCoreTile and
// PlainTile both take these.
#pragma once

#include "runtime/cuda/device/device.cuh"
#include "runtime/cuda/experts/products.h"

namespace weft::runtime::cuda::experts {

// The axis of a factor that a product sums over: along each vector, or from one to the next.
enum class SumsOver : uint8_t { kLanes, kVectors };

// The vectors of a matrix from `first` up to `end`, and their lanes from `first_lane` on. A tile
// takes all of the axis that it sums over, and as much of the other as it has room for.
struct Panel {
  __device__ int PlaceOf(int vector) const {
    return rows.index == nullptr ? vector : rows.index[vector];
  }
  __device__ int64_t OffsetOf(int vector, int lane) const {
    return int64_t{PlaceOf(vector)} * width + lane;
  }
  __device__ int Depth(SumsOver axis) const {
    return axis == SumsOver::kLanes ? width : end - first;
  }

  Rows rows;
  int first, end;
  int width;
  int first_lane = 0;
};

// Where a tile's sums are stored. `addend` also describes the layout of `result`, and which of its
// elements the tile covers.
struct Destination {
  Panel addend;  // Its data is null if there is nothing to add.
  void* result;
  Element element;
};

}  // namespace weft::runtime::cuda::experts
