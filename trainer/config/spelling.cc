#include "trainer/config/spelling.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace weft::trainer {
namespace {

// The fewest insertions, deletions, changes and swaps of neighbours that turn `a` into `b`.
int EditDistance(std::string_view a, std::string_view b) {
  std::vector<std::vector<int>> cost(a.size() + 1, std::vector<int>(b.size() + 1));
  std::iota(cost[0].begin(), cost[0].end(), 0);
  for (size_t i = 1; i <= a.size(); ++i) {
    cost[i][0] = static_cast<int>(i);
    for (size_t j = 1; j <= b.size(); ++j) {
      cost[i][j] = std::min({cost[i - 1][j] + 1, cost[i][j - 1] + 1,
                             cost[i - 1][j - 1] + (a[i - 1] == b[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
        cost[i][j] = std::min(cost[i][j], cost[i - 2][j - 2] + 1);
      }
    }
  }
  return cost[a.size()][b.size()];
}

std::optional<double> ParseBytes(std::string_view text) {
  const std::string lower = absl::AsciiStrToLower(absl::StripAsciiWhitespace(text));
  std::string_view number = lower;
  const bool is_binary = absl::ConsumeSuffix(&number, "ib");
  const double base = !is_binary && absl::ConsumeSuffix(&number, "b") ? 1000 : 1024;
  const size_t power = number.empty() ? 0 : std::string_view("kmgt").find(number.back()) + 1;
  if (power > 0) number.remove_suffix(1);
  double count = 0;
  if ((is_binary && power == 0) || !absl::SimpleAtod(number, &count)) return std::nullopt;
  return count * std::pow(base, power);
}

// How far apart two words are. Absent if `typed` is too far to be a mistake for `known`.
std::optional<int> TypoDistance(std::string_view typed, std::string_view known) {
  const int distance = EditDistance(typed, known);
  const size_t shorter = std::min(typed.size(), known.size());
  if (std::cmp_less_equal(distance, shorter < 3 ? 0 : shorter < 7 ? 1 : 2)) return distance;
  const bool is_swap = distance == 1 && std::ranges::is_permutation(typed, known);
  // A word with more added to it, such as "optimizer" or "batch_size", or one that was cut short.
  const bool starts_alike = shorter >= 4 && (typed.starts_with(known) || known.starts_with(typed));
  if (is_swap || starts_alike) return std::min(distance, 3);
  return std::nullopt;
}

}  // namespace

std::optional<std::string_view> ClosestName(std::string_view typed,
                                            std::span<const std::string_view> known) {
  const auto section = [](std::string_view name) { return name.substr(0, name.rfind('.') + 1); };
  const auto leaf = [](std::string_view name) { return name.substr(name.rfind('.') + 1); };
  const std::string lower = absl::AsciiStrToLower(typed.substr(0, 64));
  std::optional<std::string_view> closest;
  int least = std::numeric_limits<int>::max();
  for (const std::string_view name : known) {
    const std::optional<int> distance = TypoDistance(leaf(lower), leaf(name));
    const bool moved = !section(lower).empty() && !TypoDistance(section(lower), section(name));
    // If both the section and the word differ, a suggestion would be only a guess.
    if (!distance || (moved && distance > 1)) continue;
    const int cost = (2 * *distance) + (moved ? 1 : 0);
    if (cost >= least) continue;
    least = cost;
    closest = name;
  }
  return closest;
}

std::string DidYouMean(std::string_view typed, std::span<const std::string_view> known) {
  const std::optional<std::string_view> closest = ClosestName(typed, known);
  return closest ? absl::StrCat("; did you mean ", *closest, "?") : "";
}

std::optional<int64_t> ParseByteCount(const Json& json) {
  const double bytes =
      (json.string() != nullptr ? ParseBytes(*json.string()) : json.number()).value_or(0);
  if (bytes >= 1 && bytes <= 0x1p62) return static_cast<int64_t>(bytes);
  return std::nullopt;
}

}  // namespace weft::trainer
