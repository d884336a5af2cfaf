#include "trainer/cli/selftest/comparison.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/str_cat.h"

namespace weft::selftest {

absl::StatusOr<double> CompareSteps(std::span<const StepResult> expected,
                                    std::span<const StepResult> actual, bool bfloat16) {
  const double tolerance = bfloat16 ? 0.02 : 1e-4;
  double largest = 0;
  for (size_t i = 0; i < expected.size(); ++i) {
    for (const auto& [name, figure] : {std::pair("loss", &StepResult::loss),
                                       std::pair("gradient norm", &StepResult::grad_norm)}) {
      const double error = std::abs(actual[i].*figure / expected[i].*figure - 1);
      if (std::isnan(error) || error > tolerance) {
        return absl::InternalError(absl::StrCat("at step ", i + 1, " the ", name, " is ",
                                                actual[i].*figure, ", not ", expected[i].*figure));
      }
      largest = std::max(largest, error);
    }
  }
  return largest;
}

}  // namespace weft::selftest
