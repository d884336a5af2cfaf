// Figures as the planner's reports write them.
#pragma once

#include <string>

#include "absl/strings/str_format.h"

namespace weft::trainer {

inline std::string Duration(double seconds) {
  if (seconds >= 1) return absl::StrFormat("%.2f s", seconds);
  return absl::StrFormat("%.*f ms", seconds >= 0.01 ? 1 : 2, 1e3 * seconds);
}

// "1,234,567"
inline std::string Count(double count) {
  std::string digits = absl::StrFormat("%.0f", count);
  for (size_t end = digits.size(); end > 3; end -= 3) digits.insert(end - 3, ",");
  return digits;
}

inline std::string Percent(double share) { return absl::StrFormat("%.1f%%", 100 * share); }

}  // namespace weft::trainer
