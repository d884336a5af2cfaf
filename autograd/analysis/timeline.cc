#include "autograd/analysis/timeline.h"

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

#include "autograd/analysis/slices.h"
#include "autograd/analysis/stream_assignment.h"
#include "autograd/ir/collectives.h"

namespace weft::autograd {

// A discrete-event simulation, which always advances the stream whose clock is earliest. No rank
// can hang, because all run their nodes in the graph's one order.
class Timeline::Simulator {
 public:
  Simulator(Timeline& timeline, const CostModel& costs,
            absl::FunctionRef<bool(const Node&)> is_free)
      : timeline_(timeline), costs_(costs), is_free_(is_free), states_(timeline.ranks_.size()) {}

  void Run() {
    for (int rank = 0; rank < std::ssize(states_); ++rank) events_.emplace(0, rank, 0);
    while (!events_.empty()) {
      const auto [now, rank, stream] = events_.top();
      events_.pop();
      if (stream == 0) {
        AdvanceCompute(rank);
      } else {
        AdvanceTransfers(rank, stream, now);
      }
    }
  }

 private:
  struct Transfer {
    enum Status : uint8_t { kQueued, kReady, kRunning, kDone };

    Span* span = nullptr;
    Status status = kQueued;
    double peer_ready = 0;  // For a send: when both ends had reached it.
  };

  struct RankState {
    size_t next_span = 0;
    bool stalled = false;  // At the wait of a transfer that is not done.
    absl::flat_hash_map<const Node*, Transfer> transfers;
    std::map<int, std::queue<const Node*>> queues;  // By stream.
    std::array<double, 3> link_free = {};           // By LinkKind.
    double emulated_link_free = 0;
    double borrowed_s = 0;  // Core time that transfers have taken, which delays the next op.
  };

  void AdvanceCompute(int rank) {
    Rank& result = timeline_.ranks_[rank];
    RankState& state = states_[rank];
    if (state.next_span == result.spans.size()) return;
    Span& span = result.spans[state.next_span];
    const Node& node = *span.node;
    span.reached = span.start = span.end = result.end;
    if (IsWait(node)) {
      const auto transfer = state.transfers.find(AwaitedBy(node));
      if (transfer != state.transfers.end()) {
        state.stalled = transfer->second.status != Transfer::kDone;
        if (state.stalled) return;
        StallFor(rank, transfer->second);
        span.end = result.end;
      }
    } else if (!node.op().view && !is_free_(node)) {
      node.op().collective ? Issue(rank, span) : Compute(rank, span);
    }
    ++state.next_span;
    events_.emplace(result.end, rank, 0);
  }

  void Compute(int rank, Span& span) {
    Rank& result = timeline_.ranks_[rank];
    const double seconds = costs_.Seconds(*span.node);
    const double delay = std::exchange(states_[rank].borrowed_s, 0);
    span.end = result.end += seconds + delay;
    result.compute_s += seconds;
    result.exposed_s += delay;
  }

  void Issue(int rank, Span& span) {
    RankState& state = states_[rank];
    if (span.stream == 0) {
      Start(*span.node, {rank}, span.reached);
      StallFor(rank, {&span});
      return;
    }
    state.transfers[span.node] = {&span};
    std::queue<const Node*>& queue = state.queues[span.stream];
    if (queue.empty()) events_.emplace(span.reached, rank, span.stream);
    queue.push(span.node);
  }

  // The stream's first transfer has just become ready, or has just ended.
  void AdvanceTransfers(int rank, int stream, double now) {
    RankState& state = states_[rank];
    std::queue<const Node*>& queue = state.queues[stream];
    const Node& node = *queue.front();
    Transfer::Status& status = state.transfers[&node].status;
    if (status == Transfer::kRunning) {
      status = Transfer::kDone;
      queue.pop();
      if (!queue.empty()) events_.emplace(now, rank, stream);
      if (std::exchange(state.stalled, false)) events_.emplace(timeline_.ranks_[rank].end, rank, 0);
      return;
    }
    status = Transfer::kReady;
    std::vector<int> members = {rank};
    if (timeline_.sender_indices_.contains(&node))
      members = {PipelineRankOf(*node.operand(0)), PipelineRankOf(*node.result())};
    for (const int member : members) {
      const auto theirs = states_[member].transfers.find(&node);
      if (theirs == states_[member].transfers.end() || theirs->second.status != Transfer::kReady)
        return;
    }
    Start(node, members, now);
    for (const int member : members) {
      Transfer& transfer = states_[member].transfers[&node];
      transfer = {transfer.span, Transfer::kRunning, members.size() > 1 ? now : 0};
      events_.emplace(transfer.span->end, member, stream);
    }
  }

  // Links carry both ways at once, so a send takes only that of the sender, which is listed first.
  void Start(const Node& node, absl::Span<const int> members, double now) {
    const TransferCost cost = costs_.CostOf(node);
    double& link_free = states_[members[0]].link_free[static_cast<int>(cost.link)];
    const double start = std::max(now, link_free);
    link_free = start + cost.busy_s;
    for (const int member : members) {
      RankState& state = states_[member];
      Span& span = timeline_.ranks_[member].spans[timeline_.IndexOf(node, member)];
      span.start = start;
      span.end = start + cost.busy_s + cost.latency_s;
      if (cost.emulated_s > 0) {
        span.end = std::max(span.end, state.emulated_link_free) + cost.emulated_s;
        state.emulated_link_free = span.end;
      }
      if (span.stream != 0) state.borrowed_s += cost.compute_s;
    }
  }

  // The time until the peer is ready counts as idle, and the rest as exposed.
  void StallFor(int rank, const Transfer& transfer) {
    Rank& result = timeline_.ranks_[rank];
    const double end = transfer.span->end;
    if (end <= result.end) return;
    result.idle_s += std::max(transfer.peer_ready - result.end, 0.0);
    result.exposed_s += end - std::max(transfer.peer_ready, result.end);
    states_[rank].borrowed_s = std::max(states_[rank].borrowed_s - (end - result.end), 0.0);
    result.end = end;
  }

  using Event = std::tuple<double, int, int>;  // Time, rank and stream.

  Timeline& timeline_;
  const CostModel& costs_;
  absl::FunctionRef<bool(const Node&)> is_free_;
  std::vector<RankState> states_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
};

Timeline::Timeline(const Graph& graph, const CostModel& costs,
                   absl::FunctionRef<bool(const Node&)> is_free)
    : ranks_(PipelineRanks(graph.mesh())), indices_(graph.value_id_limit()) {
  ListSpans(graph);
  Simulator(*this, costs, is_free).Run();
}

void Timeline::ListSpans(const Graph& graph) {
  const StreamAssignment streams(graph);
  const auto add = [&](int rank, const Node& node) {
    ranks_[rank].spans.push_back({&node, streams.StreamOf(node)});
    return static_cast<int>(ranks_[rank].spans.size()) - 1;
  };
  // A sender need not stand still where its receiver waits. As in the runtime, it waits when it
  // next sends that way, unless it sent state, which has to be updated.
  std::map<std::pair<int, int>, std::vector<const Node*>> later_waits;  // By sender and receiver.
  for (const Node& node : graph.nodes()) {
    const int rank = PipelineRankOf(*node.result());
    indices_[node.result()->id()] = add(rank, node);
    const Node& start = IsWait(node) ? *AwaitedBy(node) : node;
    if (!IsPointToPoint(start)) continue;
    const int sender = PipelineRankOf(*start.operand(0));
    if (sender == rank) continue;
    if (&node == &start) {
      sender_indices_[&node] = add(sender, node);
      for (const Node* wait : std::exchange(later_waits[{sender, rank}], {})) add(sender, *wait);
    } else if (start.operand(0)->persistent()) {
      add(sender, node);
    } else {
      later_waits[{sender, rank}].push_back(&node);
    }
  }
  for (const auto& [route, waits] : later_waits) {
    for (const Node* wait : waits) add(route.first, *wait);
  }
}

double Timeline::seconds() const { return std::ranges::max_element(ranks_, {}, &Rank::end)->end; }

const Timeline::Span& Timeline::SpanOf(const Node& node) const {
  return SpanOf(node, PipelineRankOf(*node.result()));
}

const Timeline::Span& Timeline::SpanOf(const Node& node, int rank) const {
  return ranks_[rank].spans[IndexOf(node, rank)];
}

int Timeline::IndexOf(const Node& node, int rank) const {
  return rank == PipelineRankOf(*node.result()) ? indices_[node.result()->id()]
                                                : sender_indices_.at(&node);
}

}  // namespace weft::autograd
