#include "trainer/cli/selftest/section.h"

#include <string>
#include <utility>

#include "absl/strings/str_format.h"
#include "absl/time/clock.h"
#include "autograd/base/status.h"
#include "trainer/cli/selftest/worker.h"

namespace weft::selftest {
namespace {

struct Verdict {
  std::string_view status;  // "ok", "failed" or "skipped".
  std::string detail;
  Json figures = Json::Object();
};

// Training goes on when cuDNN fails, but a self-test that did so would leave cuDNN untested.
absl::StatusOr<Json> RunWithoutFallback(const Case& one) {
  WEFT_ASSIGN_OR_RETURN(const Finding finding, one.run());
  if (const auto gpu = FindGpuBackend())
    WEFT_RETURN_IF_ERROR(WithContext(gpu->TakeFallback(), "attention fell back from cuDNN"));
  return Json::Object{{"text", finding.text}, {"figures", finding.figures}};
}

Verdict RunCheck(const Check& check, size_t first_task, Worker& worker) {
  if (check.cases.empty()) return {"skipped", check.why_skipped};
  Verdict passed = {"ok"};
  std::string failures;
  for (size_t i = 0; i < check.cases.size(); ++i) {
    const std::string& name = check.cases[i].name;
    const absl::StatusOr<Json> finding = worker.Run(first_task + i);
    if (finding.ok()) {
      passed = {"ok", *finding->Find("text")->string(), *finding->Find("figures")};
      continue;
    }
    absl::StrAppend(&failures, name.empty() ? "" : "\n  " + name + ": ",
                    finding.status().message());
    // After one timeout, skip the check's other cases: each might take the whole limit too.
    if (absl::IsDeadlineExceeded(finding.status()) && i + 1 < check.cases.size()) {
      absl::StrAppend(&failures, "\n  the cases after it were not run");
      break;
    }
  }
  if (!failures.empty()) return {"failed", failures};
  if (passed.detail.empty()) passed.detail = absl::StrCat(check.cases.size(), " cases");
  return passed;
}

}  // namespace

Json::Array RunSection(std::string_view section, const std::vector<Check>& checks,
                       absl::Duration time_limit, std::ostream& out) {
  std::vector<Worker::Task> tasks;
  for (const Check& check : checks) {
    for (const Case& one : check.cases) tasks.emplace_back([&] { return RunWithoutFallback(one); });
  }
  Worker worker(std::move(tasks), time_limit);
  Json::Array results;
  size_t first_task = 0;
  for (const Check& check : checks) {
    out << absl::StrFormat("%-46s", check.name) << std::flush;
    const absl::Time start = absl::Now();
    const Verdict verdict = RunCheck(check, first_task, worker);
    first_task += check.cases.size();
    out << absl::StrFormat("%-8s%s\n", verdict.status == "failed" ? "FAILED" : verdict.status,
                           verdict.detail)
        << std::flush;
    results.emplace_back(Json::Object{{"section", section},
                                      {"name", check.name},
                                      {"status", verdict.status},
                                      {"detail", verdict.detail},
                                      {"figures", verdict.figures},
                                      {"seconds", absl::ToDoubleSeconds(absl::Now() - start)}});
  }
  return results;
}

}  // namespace weft::selftest
