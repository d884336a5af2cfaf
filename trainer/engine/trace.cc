#include "trainer/engine/trace.h"

#include <algorithm>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "autograd/ir/collectives.h"
#include "runtime/plan/plan.h"
#include "trainer/engine/agreement.h"

namespace weft::trainer {
namespace {

constexpr int kStepTrack = 0;
constexpr int kActionTrack = 1;
constexpr int kFirstStreamTrack = 2;

std::string StreamName(const TimedSpan& span, int rank) {
  if (span.stream == kComputeStream) return "compute";
  if (IsLocalCopy(*span.node)) return span.node->op().name;
  const std::vector<int64_t> group = GroupOf(*span.node, rank);
  if (!IsPointToPoint(*span.node))
    return absl::StrCat("collectives among ", group.size(), " ranks");
  return group[0] == rank ? absl::StrCat("sends to rank ", group[1])
                          : absl::StrCat("receives from rank ", group[0]);
}

std::string ActionName(const Origin& origin) {
  std::string name(kStepPartNames[static_cast<int>(origin.part)]);
  if (origin.stage) absl::StrAppend(&name, ", stage ", *origin.stage);
  if (origin.microbatch) absl::StrAppend(&name, ", microbatch ", *origin.microbatch);
  return name;
}

}  // namespace

RankTrace::RankTrace(int rank, TimePoint origin) : rank_(rank), origin_(origin) {
  AddEvent({{"ph", "M"}, {"name", "process_name"}, {"pid", rank}},
           {{"name", absl::StrCat("rank ", rank)}});
  NameTrack(kStepTrack, "steps");
  NameTrack(kActionTrack, "actions");
}

void RankTrace::AddRun(std::string_view label, int64_t step, absl::Span<const TimedSpan> spans) {
  if (spans.empty()) return;
  AddSpan(kStepTrack, label, std::ranges::min(spans, {}, &TimedSpan::start).start,
          std::ranges::max(spans, {}, &TimedSpan::end).end, {{"step", step}});
  AddActions(spans);
  for (const TimedSpan& span : spans) {
    const int track = kFirstStreamTrack + span.stream;
    if (!named_tracks_.contains(track)) NameTrack(track, StreamName(span, rank_));
    if (span.node == nullptr) {
      AddSpan(track, "wait", span.start, span.end);
    } else {
      AddSpan(track, span.node->op().name, span.start, span.end,
              {{"node", span.node->Describe()}, {"in", ActionName(span.node->origin())}});
    }
  }
}

void RankTrace::AddActions(absl::Span<const TimedSpan> spans) {
  std::vector<TimedSpan> computed(spans.begin(), spans.end());
  std::erase_if(computed, [](const TimedSpan& span) {
    return span.stream != kComputeStream || span.node == nullptr;
  });
  for (auto first = computed.begin(); first != computed.end();) {
    const std::string name = ActionName(first->node->origin());
    const auto end = std::find_if(first, computed.end(), [&](const TimedSpan& span) {
      return ActionName(span.node->origin()) != name;
    });
    AddSpan(kActionTrack, name, first->start, std::prev(end)->end);
    first = end;
  }
}

void RankTrace::AddSpan(int track, std::string_view name, TimePoint start, TimePoint end,
                        Json::Object details) {
  // Whole microseconds, so that rounding cannot make neighbours overlap.
  const auto time = [&](TimePoint point) {
    return std::chrono::duration_cast<std::chrono::microseconds>(point - origin_).count();
  };
  AddEvent({{"ph", "X"},
            {"name", name},
            {"pid", rank_},
            {"tid", track},
            {"ts", time(start)},
            {"dur", time(end) - time(start)}},
           std::move(details));
}

void RankTrace::NameTrack(int track, std::string_view name) {
  named_tracks_.insert(track);
  AddEvent({{"ph", "M"}, {"name", "thread_name"}, {"pid", rank_}, {"tid", track}},
           {{"name", name}});
}

void RankTrace::AddEvent(Json::Object event, Json::Object arguments) {
  event.emplace_back("args", std::move(arguments));
  absl::StrAppend(&events_, Json(std::move(event)).Dump(), ",\n");
}

absl::StatusOr<std::string> TraceFile(std::string events, Communicator* communicator) {
  if (communicator != nullptr) {
    WEFT_ASSIGN_OR_RETURN(Channel * processes, Everyone(*communicator));
    const int64_t size = std::ssize(events);
    std::vector<int64_t> sizes(processes->size());
    const std::vector<int64_t> words(sizes.size(), sizeof(size) / sizeof(int32_t));
    WEFT_RETURN_IF_ERROR(processes->AllGather(&size, sizes.data(), words, DType::kI32));
    std::string all(std::reduce(sizes.begin(), sizes.end()), ' ');
    WEFT_RETURN_IF_ERROR(processes->AllGather(events.data(), all.data(), sizes, DType::kBool));
    events = std::move(all);
  }
  return absl::StrCat("{\"displayTimeUnit\": \"ms\", \"traceEvents\": [\n",
                      events.substr(0, events.rfind(',')), "\n]}\n");
}

}  // namespace weft::trainer
