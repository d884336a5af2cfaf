#include "pipeline/schedule/named.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>

#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "pipeline/schedule/handcrafted.h"
#include "pipeline/schedule/search.h"

namespace weft {
namespace {

enum class Topology : uint8_t {
  kLine,  // One stage on each rank.
  kRing,  // Any number of times round the ranks.
  kV,     // Down the ranks and back up.
};

// A named schedule. `make` gets a request whose chunks and costs are filled in.
struct Recipe {
  std::string_view name;
  Topology topology;
  int chunks;
  absl::StatusOr<Schedule> (*make)(const ScheduleRequest&);
};

template <Schedule (*pattern)(int, int)>
absl::StatusOr<Schedule> Fixed(const ScheduleRequest& request) {
  return pattern(request.ranks, request.microbatches);
}

template <Schedule (*pattern)(int, int, int)>
absl::StatusOr<Schedule> Chunked(const ScheduleRequest& request) {
  return pattern(request.ranks, request.microbatches, *request.chunks);
}

absl::StatusOr<Schedule> Searched(const ScheduleRequest& request) {
  const double largest = std::ranges::max(request.costs.stages, {}, &StageCost::memory).memory;
  const double limit = request.memory_limit.value_or(request.ranks * largest);
  if (std::isnan(limit) || limit < largest) {
    return InvalidArgument("zb-auto: a memory limit of ", limit,
                           " is less than one forward, which holds ", largest);
  }
  return pipeline::SearchSchedule(request.costs, request.microbatches, limit);
}

constexpr std::array kRecipes = {
    Recipe{"gpipe", Topology::kRing, 1, Chunked<pipeline::GPipe>},
    Recipe{"1f1b", Topology::kLine, 1, Chunked<pipeline::Interleaved1F1B>},
    Recipe{"interleaved", Topology::kRing, 2, Chunked<pipeline::Interleaved1F1B>},
    Recipe{"zb-h1", Topology::kLine, 1, Fixed<pipeline::ZeroBubbleH1>},
    Recipe{"zb-h2", Topology::kLine, 1, Fixed<pipeline::ZeroBubbleH2>},
    Recipe{"zb-v", Topology::kV, 2, Fixed<pipeline::ZeroBubbleV>},
    Recipe{"dualpipe-v", Topology::kV, 2, Fixed<pipeline::DualPipeV>},
    Recipe{"zb-auto", Topology::kLine, 1, Searched},
};

// The recipe of that name, with the chunks that were asked for.
absl::StatusOr<Recipe> FindRecipe(std::string_view name, int ranks, std::optional<int> chunks) {
  const auto* found = std::ranges::find(kRecipes, name, &Recipe::name);
  if (found == kRecipes.end()) {
    return InvalidArgument("there is no schedule named ", name, "; there are ",
                           absl::StrJoin(ScheduleNames(), ", "), ", or name a .csv file");
  }
  Recipe recipe = *found;
  recipe.chunks = chunks.value_or(found->chunks);
  if (ranks < 1) return InvalidArgument("a schedule needs at least 1 rank, not ", ranks);
  if (recipe.chunks < 1) return InvalidArgument("chunks must be at least 1, not ", recipe.chunks);
  if (recipe.topology != Topology::kRing && recipe.chunks != found->chunks) {
    return InvalidArgument(name, " always has chunks = ", found->chunks, ", not ", recipe.chunks,
                           "; interleaved and gpipe take any number");
  }
  if (const int64_t stages = int64_t{ranks} * recipe.chunks; stages > kMaxStages)
    return InvalidArgument(name, " would have ", stages, " stages; the most is ", kMaxStages);
  return recipe;
}

absl::Status CheckCosts(const PipelineCosts& costs, int stages) {
  if (std::ssize(costs.stages) != stages)
    return InvalidArgument("there are costs for ", costs.stages.size(), " stages, not ", stages);
  for (const StageCost& stage : costs.stages) {
    for (const double cost :
         {stage.f, stage.i, stage.w, stage.memory, stage.w_memory, costs.comm}) {
      if (!std::isfinite(cost) || cost < 0)
        return InvalidArgument("a cost must be finite and 0 or more, not ", cost);
    }
  }
  return absl::OkStatus();
}

}  // namespace

std::vector<std::string_view> ScheduleNames() {
  std::vector<std::string_view> names(kRecipes.size());
  std::ranges::transform(kRecipes, names.begin(), &Recipe::name);
  return names;
}

absl::StatusOr<std::vector<int>> PlacementOf(std::string_view name, int ranks,
                                             std::optional<int> chunks) {
  WEFT_ASSIGN_OR_RETURN(const Recipe recipe, FindRecipe(name, ranks, chunks));
  const int stages = ranks * recipe.chunks;
  std::vector<int> placement(stages);
  for (int stage = 0; stage < stages; ++stage)
    placement[stage] =
        recipe.topology == Topology::kV ? std::min(stage, stages - 1 - stage) : stage % ranks;
  return placement;
}

absl::StatusOr<Schedule> MakeSchedule(std::string_view name, const ScheduleRequest& request) {
  WEFT_ASSIGN_OR_RETURN(const Recipe recipe, FindRecipe(name, request.ranks, request.chunks));
  const int stages = request.ranks * recipe.chunks;
  if (request.microbatches < 1)
    return InvalidArgument("a schedule needs at least 1 microbatch, not ", request.microbatches);
  if (request.microbatches > kMaxForwards / stages) {
    return InvalidArgument(request.microbatches, " microbatches are too many for ", stages,
                           " stages; the most is ", kMaxForwards / stages);
  }
  ScheduleRequest filled = request;
  filled.chunks = recipe.chunks;
  if (filled.costs.stages.empty()) filled.costs.stages.resize(stages);
  WEFT_RETURN_IF_ERROR(CheckCosts(filled.costs, stages));
  return recipe.make(filled);
}

}  // namespace weft
