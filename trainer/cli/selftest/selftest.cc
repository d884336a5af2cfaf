#include "trainer/cli/selftest/selftest.h"

#include <algorithm>
#include <array>
#include <iterator>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "absl/strings/str_join.h"
#include "autograd/base/status.h"
#include "trainer/cli/selftest/parts.h"
#include "trainer/cli/selftest/section.h"
#include "trainer/cli/selftest/worker.h"
#include "trainer/compiler/device.h"

namespace weft {
namespace {

using selftest::Check;
using selftest::Testbed;

constexpr int kMostRanks = 8;

struct Section {
  std::string_view name;
  std::vector<Check> (*checks)(const Testbed&);
};

constexpr std::array kSections = {
    Section{"kernels", selftest::KernelChecks}, Section{"real_sizes", selftest::RealSizeChecks},
    Section{"collectives", selftest::CollectiveChecks},
    Section{"training", selftest::TrainingChecks}, Section{"speed", selftest::SpeedChecks}};

// The start of the JSON report.
absl::StatusOr<Json> SurveyDevices(DeviceKind wanted) {
  const EngineOptions options = {.device = wanted};
  const absl::StatusOr<GpuOffer> gpu =
      wanted == DeviceKind::kCpu ? absl::NotFoundError("--device=cpu") : FindGpus(options, Mesh());
  if (wanted == DeviceKind::kCuda && !gpu.ok())
    return InvalidArgument("--device is cuda, but ", gpu.status().message());
  WEFT_RETURN_IF_ERROR(CheckGpusUsable(options, Mesh(), "--device=cpu"));
  if (!gpu.ok()) {
    return Json::Object{{"device", "cpu"},
                        {"ranks", 2},
                        {"description", absl::StrCat("cpu, ", ThreadsOf(options, Mesh()),
                                                     " threads (", gpu.status().message(), ")")}};
  }
  WEFT_ASSIGN_OR_RETURN(const int gpus, CountUsableGpus("--device=cpu"));
  const int ranks = std::min(gpus, kMostRanks);
  return Json::Object{
      {"device", "cuda"}, {"ranks", ranks}, {"description", absl::StrCat(ranks, " x ", gpu->name)}};
}

std::vector<Check> SelectedChecks(const Section& section, const Testbed& testbed,
                                  std::string_view only) {
  if (std::ranges::count(kSections, only, &Section::name) > 0)
    return only == section.name ? section.checks(testbed) : std::vector<Check>();
  std::vector<Check> checks = section.checks(testbed);
  std::erase_if(checks,
                [&](const Check& check) { return !absl::StrContainsIgnoreCase(check.name, only); });
  return checks;
}

absl::Status NothingIsNamed(std::string_view only) {
  const auto name = [](std::string* out, const Section& section) { out->append(section.name); };
  return InvalidArgument("--only=", only, ": expected one of ",
                         absl::StrJoin(kSections, ", ", name), ", or part of a check's name");
}

}  // namespace

absl::Status SelfTest(const SelfTestOptions& options, std::ostream& out, std::ostream* json) {
  // CUDA does not survive a fork, so even this first use of it is in a child.
  selftest::Worker::Task survey = [&] { return SurveyDevices(options.device); };
  absl::StatusOr<Json> report =
      selftest::Worker({std::move(survey)}, options.case_time_limit).Run(0);
  if (absl::IsInvalidArgument(report.status())) return report.status();
  WEFT_RETURN_IF_ERROR(WithContext(report.status(), "looking for devices"));
  out << "device: " << *report->Find("description")->string() << '\n';
  const Testbed testbed = {
      *report->Find("device")->string() == "cuda" ? DeviceKind::kCuda : DeviceKind::kCpu,
      static_cast<int>(*report->Find("ranks")->integer()), options.quick};

  Json::Array results;
  for (const Section& section : kSections) {
    std::ranges::move(
        selftest::RunSection(section.name, SelectedChecks(section, testbed, options.only),
                             options.case_time_limit, out),
        std::back_inserter(results));
  }
  if (results.empty()) return NothingIsNamed(options.only);
  const auto count = [&](std::string_view status) {
    return std::ranges::count_if(
        results, [&](const Json& result) { return *result.Find("status")->string() == status; });
  };
  report->Set("passed", count("failed") == 0 && count("ok") > 0);
  report->Set("checks", results);
  if (json != nullptr) *json << report->Dump(2) << '\n';
  if (count("failed") > 0)
    return absl::InternalError(absl::StrCat(count("failed"), " of the checks failed"));
  if (count("ok") == 0) return InvalidArgument("--only=", options.only, ": nothing could be run");
  out << "the self-test passed\n";
  return absl::OkStatus();
}

}  // namespace weft
