#include "pipeline/stages.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "autograd/analysis/cut_points.h"
#include "autograd/base/status.h"

namespace weft {
namespace {

// Cuts that fewer values cross are preferred, unless they make the slowest stage this much slower.
constexpr double kNarrowCutAllowance = 1.5;

// A place between two nodes where a stage could end. `width` counts the values that would be sent.
// They add nothing to the time, since sends overlap compute.
struct CutPoint {
  size_t nodes_before = 0;
  double seconds_before = 0;
  int width = 0;
};

// A node is priced at its forward time, plus as much again for its weights' gradients and again for
// its inputs', if backward will compute them.
std::vector<CutPoint> CutPointsOf(absl::Span<Node* const> nodes, const CostModel& costs,
                                  const std::function<bool(const Value&)>& trained) {
  const std::vector<autograd::Crossing> crossings = autograd::Crossings(nodes);
  std::vector<autograd::Crossing> by_size = crossings;
  std::ranges::sort(by_size, {}, &autograd::Crossing::bytes);
  absl::flat_hash_set<const Node*> differentiated;
  std::vector<CutPoint> points(1);
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool to_weights = std::ranges::any_of(nodes[i]->operands(), [&](const Value* x) {
      return x->kind() == ValueKind::kParameter && trained(*x);
    });
    const bool to_inputs = std::ranges::any_of(nodes[i]->operands(), [&](const Value* x) {
      return differentiated.contains(x->producer());
    });
    if (to_weights || to_inputs) differentiated.insert(nodes[i]);
    const int passes = 1 + (to_weights ? 1 : 0) + (to_inputs ? 1 : 0);
    // An unusually large value, such as the logits, counts twice, so that cuts avoid it.
    const bool bulky = crossings[i].bytes > 2 * by_size[by_size.size() / 4].bytes;
    points.push_back(
        {.nodes_before = i + 1,
         .seconds_before = points.back().seconds_before + passes * costs.Seconds(*nodes[i]),
         .width = crossings[i].values + (bulky ? 1 : 0)});
  }
  return points;
}

// Chooses which cut points bound the stages. The first and last points are the ends of the model.
class StageBalancer {
 public:
  StageBalancer(std::vector<CutPoint> points, absl::Span<const int> placement)
      : points_(std::move(points)), placement_(placement), bounds_(placement.size() + 1) {
    // Dynamic programming: least[i] is the least sum of squared stage times with which the stages
    // so far can cover the model up to point i.
    std::vector<double> least;
    least.reserve(points_.size());
    for (const CutPoint& point : points_)
      least.push_back(point.seconds_before * point.seconds_before);
    std::vector<std::vector<int64_t>> starts(placement.size(),
                                             std::vector<int64_t>(points_.size()));
    const int64_t last = std::ssize(points_) - 1;
    for (size_t stage = 1; stage < placement.size(); ++stage) {
      const std::vector<double> before = least;
      AddStage(before, {0, last}, {0, last}, least, starts[stage]);
    }
    bounds_.back() = last;
    for (size_t stage = placement.size() - 1; stage > 0; --stage)
      bounds_[stage] = starts[stage][bounds_[stage + 1]];
  }

  double SlowestStage() const {
    double slowest = 0;
    for (size_t stage = 0; stage < placement_.size(); ++stage)
      slowest = std::max(slowest, Seconds(bounds_[stage], bounds_[stage + 1]));
    return slowest;
  }

  // Equal stages need not give equal ranks, since a rank may hold several. So shift runs of
  // neighbouring cuts by one point for as long as that improves the score.
  void Balance() {
    auto best = Score();
    for (bool improved = true; std::exchange(improved, false);) {
      for (size_t first = 1; first + 1 < bounds_.size(); ++first) {
        for (size_t last = first; last + 1 < bounds_.size() && last < first + kLongestRun; ++last) {
          for (const int step : {-1, 1}) {
            const std::vector<int64_t> before = bounds_;
            for (size_t cut = first; cut <= last; ++cut) bounds_[cut] += step;
            if (std::ranges::is_sorted(bounds_) && Score() < best) {
              best = Score();
              improved = true;
            } else {
              bounds_ = before;
            }
          }
        }
      }
    }
  }

  size_t FirstNodeOf(size_t stage) const { return points_[bounds_[stage]].nodes_before; }

 private:
  double Seconds(int64_t from, int64_t to) const {
    return points_[to].seconds_before - points_[from].seconds_before;
  }

  using Range = std::pair<int64_t, int64_t>;  // Both ends included.

  // For each end in `ends`, finds the best start of one more stage. The best start never decreases
  // as the end grows, so each answer halves the search for the others (divide and conquer).
  void AddStage(const std::vector<double>& before, Range ends, Range candidates,
                std::vector<double>& least, std::vector<int64_t>& starts) const {
    if (ends.first > ends.second) return;
    const int64_t end = (ends.first + ends.second) / 2;
    const auto cost = [&](int64_t start) {
      return before[start] + Seconds(start, end) * Seconds(start, end);
    };
    starts[end] = std::ranges::min(
        std::views::iota(candidates.first, std::min(candidates.second, end) + 1), {}, cost);
    least[end] = cost(starts[end]);
    AddStage(before, {ends.first, end - 1}, {candidates.first, starts[end]}, least, starts);
    AddStage(before, {end + 1, ends.second}, {starts[end], candidates.second}, least, starts);
  }

  // Lower is better. The busiest rank sets the throughput, and the slowest stage the bubble. The
  // sum of squares breaks ties; the first member is a float so that rounding errors still count as
  // ties.
  std::pair<float, double> Score() const {
    std::vector<double> loads(std::ranges::max(placement_) + 1);
    double squares = 0;
    for (size_t stage = 0; stage < placement_.size(); ++stage) {
      const double seconds = Seconds(bounds_[stage], bounds_[stage + 1]);
      loads[placement_[stage]] += seconds;
      squares += seconds * seconds;
    }
    for (const double load : loads) squares += load * load;
    return {static_cast<float>(kBubbleWeight * SlowestStage() + std::ranges::max(loads)), squares};
  }

  static constexpr size_t kLongestRun = 32;
  static constexpr double kBubbleWeight = 0.25;

  std::vector<CutPoint> points_;
  absl::Span<const int> placement_;
  std::vector<int64_t> bounds_;  // Stage s runs from point bounds_[s] to point bounds_[s + 1].
};

StageBalancer NarrowestGoodCut(const std::vector<CutPoint>& points,
                               absl::Span<const int> placement) {
  const double best = StageBalancer(points, placement).SlowestStage();
  for (int widest = 1;; ++widest) {
    std::vector<CutPoint> narrow = {points[0]};
    for (const CutPoint& point : points | std::views::drop(1)) {
      if (point.width > widest) continue;
      // Of points that have only views between them, keep the last.
      if (narrow.size() > 1 && narrow.back().seconds_before == point.seconds_before)
        narrow.pop_back();
      narrow.push_back(point);
    }
    StageBalancer balancer(std::move(narrow), placement);
    if (balancer.SlowestStage() <= kNarrowCutAllowance * best) return balancer;
  }
}

bool HasStages(const Graph& graph) {
  return std::ranges::any_of(graph.nodes(),
                             [](const Node& node) { return node.origin().stage.has_value(); });
}

bool CutStages(Graph& graph, absl::Span<const int> placement, const CostModel& costs,
               const std::function<bool(const Value&)>& trained) {
  if (HasStages(graph)) return false;
  std::vector<Node*> nodes = graph.NodeList();
  std::erase_if(nodes, [incidental = autograd::IncidentalNodes(graph)](const Node* node) {
    return incidental.contains(node);
  });
  StageBalancer balancer = NarrowestGoodCut(CutPointsOf(nodes, costs, trained), placement);
  balancer.Balance();
  for (int stage = 0; stage < std::ssize(placement); ++stage) {
    for (size_t i = balancer.FirstNodeOf(stage); i < balancer.FirstNodeOf(stage + 1); ++i)
      nodes[i]->origin().stage = stage;
  }
  return !nodes.empty();
}

absl::Status CheckStages(const Graph& graph, int stages) {
  const absl::flat_hash_set<const Node*> incidental = autograd::IncidentalNodes(graph);
  std::optional<int> last;
  for (const Node& node : graph.nodes()) {
    const std::optional<int> stage = node.origin().stage;
    if (!stage) continue;
    last = std::max(last, stage);
    if (*stage < 0 || *stage >= stages) {
      return InvalidArgument(node.Describe(), " is marked as stage ", *stage,
                             ", but the schedule has stages 0 to ", stages - 1);
    }
    for (const Value* operand : node.operands()) {
      const Node* source = operand->producer();
      if (source == nullptr || incidental.contains(source) || source->origin().stage <= stage)
        continue;
      return InvalidArgument(node.Describe(), " is in stage ", *stage, " but reads ",
                             source->Describe(), " from the later stage ", *source->origin().stage);
    }
  }
  if (!last || *last == stages - 1) return absl::OkStatus();
  return InvalidArgument("the graph's marks end at stage ", *last,
                         ", but the schedule has stages 0 to ", stages - 1);
}

}  // namespace

Pass CutStagesPass(std::vector<int> placement, const CostModel& costs,
                   std::function<bool(const Value&)> trained) {
  return {"cut-stages", [placement = std::move(placement), &costs, trained = std::move(trained)](
                            Graph& graph) { return CutStages(graph, placement, costs, trained); }};
}

Pass CheckStagesPass(int stages) {
  return {"check-stages", [stages](Graph& graph) -> absl::StatusOr<bool> {
            WEFT_RETURN_IF_ERROR(CheckStages(graph, stages));
            return false;
          }};
}

}  // namespace weft
