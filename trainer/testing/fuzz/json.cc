// JSON, which must print as what parses back to it.

#include "trainer/io/json.h"

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzJson(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const Json json, ParseJson(input));
  CHECK_EQ(ParseJson(json.Dump(2)).value().Dump(), json.Dump());
  CHECK(!json.Brief().empty());
  return absl::OkStatus();
}

const FuzzTarget kFuzzJson("json", FuzzJson);

}  // namespace
}  // namespace weft::trainer
