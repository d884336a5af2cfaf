// What the ATen ops that work with indices share.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "autograd/base/types.h"
#include "autograd/ir/builder.h"
#include "autograd/ir/op_calls.h"

namespace weft::trainer {

// PyTorch lets a scalar be indexed, scanned and sorted as a vector of one element.
Tensor AtLeastVector(Tensor x);
Tensor Flattened(Tensor x);
// The shape of `x` with another extent along `axis`, if it has that axis.
Shape ShapeWith(Tensor x, int axis, int64_t extent);
// A negative index counts from the end. One that is out of range stays so.
Tensor FromStart(Tensor indices, int64_t extent);
// The row-major positions of the first `count` true elements. If there are fewer, the rest are
// negative.
Tensor PositionsOfTrue(Tensor mask, int64_t count);
// The same as a vector of coordinates for each axis.
std::vector<Tensor> CoordinatesOfTrue(Tensor mask, int64_t count);

// The elements of a small tensor that a few ops make from constants alone.
std::optional<Literal> KnownElements(Tensor x);

// `base` after a scatter of `updates`. `reduce` is empty to replace elements, or is one of
// PyTorch's names for a reduction. Without `include_self`, an element that gets updates takes no
// part in it.
Tensor Updated(Tensor base, Tensor updates, Tensor indices, int axis, std::string_view reduce = "",
               bool include_self = true);

}  // namespace weft::trainer
