// Timelines as Chrome's trace events, which Perfetto reads: a process for each rank, and in it a
// track for the steps, one for the pipeline's actions, and one for each stream.
#pragma once

#include <chrono>
#include <set>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "runtime/comm/communicator.h"
#include "runtime/profile.h"
#include "trainer/io/json.h"

namespace weft::trainer {

class RankTrace {
 public:
  using TimePoint = std::chrono::steady_clock::time_point;

  // Times count from `origin`, which should be the same moment on every rank.
  RankTrace(int rank, TimePoint origin);

  void AddRun(std::string_view label, int64_t step, absl::Span<const TimedSpan> spans);
  // The events as JSON objects, each followed by a comma.
  const std::string& events() const { return events_; }

 private:
  void AddActions(absl::Span<const TimedSpan> spans);
  void AddSpan(int track, std::string_view name, TimePoint start, TimePoint end,
               Json::Object details = {});
  void NameTrack(int track, std::string_view name);
  void AddEvent(Json::Object event, Json::Object arguments);

  int rank_;
  TimePoint origin_;
  std::set<int> named_tracks_;
  std::string events_;
};

// The whole file, from this process's events and, with a communicator, those of all the others.
absl::StatusOr<std::string> TraceFile(std::string events, Communicator* communicator);

}  // namespace weft::trainer
