#include "trainer/train/resume/best_steps.h"

#include <cmath>

#include "autograd/base/status.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/io/run_files.h"
#include "trainer/train/watch/metrics_log.h"

namespace weft::trainer {
namespace {

constexpr char kUnknownData[] = "unknown";

absl::StatusOr<std::vector<ValidatedStep>> ReadSteps(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  const Json::Array* list = FieldOf(json, "steps").array();
  if (list == nullptr)
    return InvalidArgument(path, ": has no list of steps; remove it to start the comparison anew");
  std::vector<ValidatedStep> steps;
  for (const Json& item : *list) {
    steps.push_back({FieldOf(item, "step").integer().value_or(0),
                     FieldOf(item, "valid_loss").number().value_or(NAN),
                     std::string(TextField(item, "data"))});
  }
  return steps;
}

}  // namespace

absl::StatusOr<BestSteps> BestSteps::Open(const std::string& folder, CheckpointSeries series,
                                          int64_t step) {
  BestSteps best(JoinPath(folder, run_files::kBest), std::move(series));
  const bool has_list = PathExists(best.path_);
  if (has_list) {
    WEFT_ASSIGN_OR_RETURN(best.steps_, ReadSteps(best.path_));
  } else {
    // The run has no list yet, so one is made from its metrics. They do not say which data they
    // were measured on.
    for (const auto& [at, loss] : MetricsLog::ValidationLosses(folder, step))
      best.steps_.push_back({at, loss, kUnknownData});
  }
  std::erase_if(best.steps_, [&](const ValidatedStep& each) {
    return each.step > step || !std::isfinite(each.loss) || !best.IsSaved(each);
  });
  if (has_list) WEFT_RETURN_IF_ERROR(best.Write());
  return best;
}

absl::StatusOr<bool> BestSteps::Offer(const ValidatedStep& validated) {
  const std::optional<ValidatedStep> best = BestOn(validated.data);
  if (!std::isfinite(validated.loss) || (best && best->loss <= validated.loss)) return false;
  // The previous best always stays on the list, since its checkpoint may still be being written.
  std::erase_if(steps_, [&](const ValidatedStep& each) {
    return !IsSaved(each) && !(best && each.step == best->step);
  });
  steps_.push_back(validated);
  WEFT_RETURN_IF_ERROR(Write());
  return true;
}

std::optional<ValidatedStep> BestSteps::Best(const std::string& data) const {
  const std::optional<ValidatedStep> best = BestOn(data);
  const std::optional<ValidatedStep> earlier = BestOn(kUnknownData);
  return earlier && (!best || earlier->loss <= best->loss) ? earlier : best;
}

std::optional<ValidatedStep> BestSteps::BestOn(const std::string& data) const {
  std::optional<ValidatedStep> best;
  for (const ValidatedStep& each : steps_) {
    if (each.data == data && (!best || each.loss < best->loss)) best = each;
  }
  return best;
}

std::set<int64_t> BestSteps::Steps() const {
  std::set<int64_t> steps;
  for (const ValidatedStep& each : steps_) steps.insert(BestOn(each.data)->step);
  return steps;
}

bool BestSteps::IsSaved(const ValidatedStep& validated) const {
  return PathExists(series_.PathOf(validated.step));
}

absl::Status BestSteps::Write() const {
  Json::Array list;
  for (const auto& [step, loss, data] : steps_)
    list.emplace_back(Json::Object{{"step", step}, {"valid_loss", loss}, {"data", data}});
  return WriteFile(path_, Json(Json::Object{{"steps", list}}).Dump(2) + "\n");
}

}  // namespace weft::trainer
