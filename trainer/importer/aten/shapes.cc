// Views, and the ops that join and repeat tensors.
#include "autograd/ops/shapes.h"

#include <algorithm>
#include <numeric>
#include <vector>

#include "autograd/ops/ops.h"
#include "trainer/importer/aten/call.h"
#include "trainer/importer/aten/support.h"

namespace weft::trainer {
namespace {

// Whether PyTorch can give `from` the sizes `to` without copying. Each run of axes that lie evenly
// in memory may be divided anew, but no new axis may span two runs.
bool CanView(const TensorMeta& from, ShapeView to) {
  int64_t elements = 1;  // In the axes after this one.
  int64_t next_stride = -1;
  for (size_t axis = from.sizes.size(); axis-- > 0; elements *= from.sizes[axis]) {
    if (from.sizes[axis] <= 1) continue;
    if (next_stride >= 0 && from.strides[axis] != next_stride) {
      int64_t trailing = 1;
      for (size_t i = to.size(); i-- > 0 && trailing < elements;) trailing *= to[i];
      if (trailing != elements) return false;
    }
    next_stride =
        static_cast<int64_t>(static_cast<uint64_t>(from.strides[axis]) * from.sizes[axis]);
  }
  return true;
}

// The recorded shape of the result makes the arguments unnecessary.
AtenResults Reshaped(AtenCall& c) {
  c.Ignore({"dim", "sizes", "start_dim", "end_dim", "other"});
  const Shape shape = c.ResultType().shape;
  if (CanView(c.MetaOf(), shape)) return ReshapedView(shape);
  return Reshape(c.Get(), shape);
}

AtenResults Expanded(AtenCall& c) {
  c.Ignore({"other"});
  const Shape shape = c.ResultType().shape;
  if (NumElements(shape) == NumElements(c.Get().shape())) return ReshapedView(shape);
  return View{[shape](Tensor base) { return BroadcastTo(base, shape); }};
}

AtenResults Reordered(AtenCall& c, Shape order) {
  const int rank = c.Get().rank();
  for (int64_t& axis : order) axis += axis < 0 ? rank : 0;
  if (!std::ranges::is_permutation(order, AxisRange(0, rank))) return c.Refuse("with these axes");
  return PermutedView(std::move(order));
}

AtenResults Swapped(AtenCall& c, int64_t first, int64_t second) {
  Shape order = AxisRange(0, c.Get().rank());
  if (order.size() >= 2) std::swap(order[first], order[second]);
  return PermutedView(std::move(order));
}

AtenResults WithAxesMoved(AtenCall& c) {
  const int rank = c.Get().rank();
  const Shape sources = c.Ints("source");
  const Shape places = c.Ints("destination");
  Shape order(rank, rank);
  Shape others = AxisRange(0, rank);
  for (size_t i = 0; rank > 0 && i < std::min(sources.size(), places.size()); ++i) {
    const int source = CheckAxis(sources[i], rank).value_or(0);
    order[CheckAxis(places[i], rank).value_or(0)] = source;
    others.erase(std::remove(others.begin(), others.end(), source), others.end());
  }
  for (const int64_t other : others) {
    if (auto* free = std::ranges::find(order, rank); free != order.end()) *free = other;
  }
  return Reordered(c, order);
}

// As Python bounds a slice.
int64_t Bounded(int64_t index, int64_t size) {
  return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
}

View SliceOf(AtenCall& c) {
  const Tensor x = c.Get();
  const int axis = c.Axis("dim", x.rank(), 0);
  const int64_t size = x.dim(axis);
  const int64_t begin = Bounded(c.Int("start", 0), size);
  const int64_t end = c.Has("length") ? begin + c.Int("length") : Bounded(c.Int("end", size), size);
  return SlicedView(axis, begin, std::max(begin, end), std::min(c.Int("step", 1), size + 1));
}

View SelectionOf(AtenCall& c) {
  const Tensor x = c.Get();
  const int axis = c.Axis("dim", x.rank());
  return SelectedView(axis, Bounded(c.Int("index"), x.dim(axis)));
}

// The recorded shapes of the results give the sizes.
AtenResults Divided(AtenCall& c, int default_axis) {
  c.Ignore({"split_size", "split_sizes", "chunks", "sections", "indices"});
  const Tensor x = c.Get();
  const int axis = c.Axis("dim", x.rank(), default_axis);
  Shape sizes;
  std::vector<View> views;
  for (int64_t begin = 0; sizes.size() < c.num_results(); begin += sizes.back()) {
    const Shape part = c.ResultType(sizes.size()).shape;
    sizes.push_back(axis < std::ssize(part) ? part[axis] : 0);
    views.push_back(SlicedView(axis, begin, begin + sizes.back()));
  }
  if (sizes.size() <= 1) return WholeView();
  return {Split(x, axis, sizes), std::move(views)};
}

AtenResults Unbound(AtenCall& c) {
  const int axis = c.Axis("dim", c.Get().rank(), 0);
  std::vector<View> views;
  views.reserve(c.num_results());
  for (size_t i = 0; i < c.num_results(); ++i)
    views.push_back(SelectedView(axis, static_cast<int64_t>(i)));
  return {{}, std::move(views)};
}

Tensor Joined(AtenCall& c, bool stacks) {
  const TensorType type = c.ResultType();
  const int axis = c.Axis("dim", type.rank(), 0);
  std::vector<Tensor> parts;
  // An empty part may have any rank.
  for (const Tensor part : c.List()) {
    if (part && NumElements(part.shape()) > 0) parts.push_back(Converted(part, type.dtype));
  }
  if (parts.empty()) return Filled(c.builder(), type, 0);
  if (stacks) return Stack(parts, axis);
  return parts.size() == 1 ? parts[0] : Concat(parts, axis);
}

// Each axis becomes [repeats, extent] by a broadcast, and the two then merge.
Tensor Tiled(AtenCall& c) {
  c.Ignore({"repeats", "dims"});
  const Tensor x = c.Get();
  const TensorType type = c.ResultType();
  if (NumElements(type.shape) == 0 || NumElements(x.shape()) == 0)
    return Filled(c.builder(), type, 0);
  const Shape extents = Join(Shape(std::max(type.rank() - x.rank(), 0), 1), x.shape());
  Shape once;
  Shape repeated;
  for (int axis = 0; axis < type.rank(); ++axis) {
    const int64_t repeats = type.shape[axis] / extents[axis];
    if (repeats > 1 && extents[axis] > 1) {
      once.push_back(1);
      repeated.push_back(repeats);
    }
    once.push_back(extents[axis]);
    repeated.push_back(extents[axis] > 1 ? extents[axis] : repeats);
  }
  return Reshape(BroadcastTo(Reshape(x, once), repeated), type.shape);
}

const AtenOps kShapes({
    {"alias lift_fresh positive real resolve_conj resolve_neg",
     [](AtenCall&) { return WholeView(); }},
    {"detach", [](AtenCall&) { return DetachedView(); }},
    {"view _unsafe_view view_as reshape reshape_as flatten unflatten ravel squeeze unsqueeze "
     "atleast_1d atleast_2d atleast_3d",
     Reshaped},
    {"view.dtype", [](AtenCall& c) { return c.Refuse("as another type"); }},
    {"expand expand_as broadcast_to", Expanded},
    {"broadcast_tensors",
     [](AtenCall& c) {
       std::vector<Tensor> tensors = c.List();
       std::erase_if(tensors, [](Tensor x) { return !x; });
       for (Tensor& x : tensors) x = BroadcastTo(x, c.ResultType().shape);
       return tensors;
     }},

    {"permute", [](AtenCall& c) { return Reordered(c, c.Ints("dims")); }},
    {"transpose swapdims",
     [](AtenCall& c) {
       return Swapped(c, c.Axis("dim0", c.Get().rank()), c.Axis("dim1", c.Get().rank()));
     }},
    {"swapaxes",
     [](AtenCall& c) {
       return Swapped(c, c.Axis("axis0", c.Get().rank()), c.Axis("axis1", c.Get().rank()));
     }},
    {"t mT mH matrix_H",
     [](AtenCall& c) { return Swapped(c, c.Get().rank() - 2, c.Get().rank() - 1); }},
    {"numpy_T",
     [](AtenCall& c) {
       const Shape axes = AxisRange(0, c.Get().rank());
       return PermutedView(Shape(axes.rbegin(), axes.rend()));
     }},
    {"movedim moveaxis", WithAxesMoved},

    {"slice narrow", SliceOf},
    {"select", SelectionOf},
    {"slice_scatter",
     [](AtenCall& c) { return SliceOf(c).write(c.Get(), c.As(c.TypeOf(""), "src")); }},
    {"select_scatter",
     [](AtenCall& c) { return SelectionOf(c).write(c.Get(), c.As(c.TypeOf(""), "src")); }},
    {"split split_with_sizes unsafe_split chunk unsafe_chunk tensor_split vsplit",
     [](AtenCall& c) { return Divided(c, 0); }},
    {"hsplit", [](AtenCall& c) { return Divided(c, c.Get().rank() == 1 ? 0 : 1); }},
    {"dsplit", [](AtenCall& c) { return Divided(c, 2); }},
    {"unbind", Unbound},

    {"cat concat concatenate", [](AtenCall& c) { return Joined(c, /*stacks=*/false); }},
    {"stack", [](AtenCall& c) { return Joined(c, /*stacks=*/true); }},
    {"repeat tile", Tiled},
});

}  // namespace
}  // namespace weft::trainer
