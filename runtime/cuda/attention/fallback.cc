#include "runtime/cuda/attention/fallback.h"

#include <mutex>
#include <set>
#include <string>
#include <utility>

#include "glog/logging.h"

namespace weft::runtime::cuda {
namespace {

struct Fallbacks {
  std::mutex mutex;
  std::set<std::string> warned_of;
  absl::Status first_cause;
};

Fallbacks& TheFallbacks() {
  static auto* const kFallbacks = new Fallbacks;
  return *kFallbacks;
}

}  // namespace

void ReportFallback(const absl::Status& cause) {
  Fallbacks& fallbacks = TheFallbacks();
  const std::scoped_lock lock(fallbacks.mutex);
  fallbacks.first_cause.Update(cause);
  // Causes are compared only up to the first colon, since the details after it differ from node to
  // node.
  if (fallbacks.warned_of.emplace(cause.message().substr(0, cause.message().find(':'))).second)
    LOG(WARNING) << "attention falls back to slower kernels: " << cause.message();
}

absl::Status TakeFallbackCause() {
  Fallbacks& fallbacks = TheFallbacks();
  const std::scoped_lock lock(fallbacks.mutex);
  return std::exchange(fallbacks.first_cause, absl::OkStatus());
}

}  // namespace weft::runtime::cuda
