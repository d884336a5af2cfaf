#include "runtime/profile.h"

#include "absl/strings/str_format.h"

namespace weft {

std::string ProfileToString(absl::Span<const OpProfile> profile) {
  const auto ratio = [](double a, double b) { return b > 0 ? a / b : 0; };
  double total = 0;
  for (const OpProfile& op : profile) total += op.seconds;
  std::string table =
      absl::StrFormat("%-24s %10s %12s %7s %9s\n", "op", "calls", "ms", "share", "GFLOP/s");
  for (const OpProfile& op : profile) {
    absl::StrAppendFormat(&table, "%-24s %10d %12.3f %6.1f%% %9.1f\n", op.op, op.calls,
                          op.seconds * 1e3, 100 * ratio(op.seconds, total),
                          ratio(op.flops, op.seconds) * 1e-9);
  }
  return table;
}

}  // namespace weft
