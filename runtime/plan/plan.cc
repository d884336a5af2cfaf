#include "runtime/plan/plan.h"

#include "absl/strings/str_cat.h"
#include "autograd/base/types.h"

namespace weft {

std::string MemoryUse::ToString() const {
  return absl::StrCat(BytesToString(total()), " (parameters ", BytesToString(parameters),
                      ", state ", BytesToString(state), ", scratch ", BytesToString(scratch), ")");
}

}  // namespace weft
