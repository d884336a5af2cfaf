// Pipeline schedules, which must print as what parses back to them.

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "pipeline/schedule/csv.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzScheduleCsv(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const Schedule schedule, ParseScheduleCsv(input));
  CHECK(ParseScheduleCsv(ScheduleToCsv(schedule)).value().rows == schedule.rows);
  return absl::OkStatus();
}

const FuzzTarget kFuzzScheduleCsv("schedule_csv", FuzzScheduleCsv);

}  // namespace
}  // namespace weft::trainer
