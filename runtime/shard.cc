#include "runtime/shard.h"

#include "runtime/cpu/loops.h"

namespace weft {

void Shard::CopyFromWhole(const void* whole, void* data) const {
  if (!window) return;
  const std::optional<Layout>& layout = value->layout();
  if (value->graph().partitioned() && layout &&
      RanksAlong(layout->mesh, layout->partial, rank).front() != rank) {
    runtime::FillWith(value->dtype(), ReductionIdentity(layout->reduction), window->size(), data);
    return;
  }
  CopyShared(Window::Whole(value->shape()), whole, *window, data, SizeOf(value->dtype()));
}

}  // namespace weft
