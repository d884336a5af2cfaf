// Text graphs, which must print as what parses again.
#include <string>

#include "autograd/base/status.h"
#include "autograd/text/text.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzGraph(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const auto graph, ParseGraph(input));
  const std::string text = ToText(*graph);
  const auto again = ParseGraph(text);
  CHECK(again.ok()) << again.status() << " in\n" << text;
  return absl::OkStatus();
}

const FuzzTarget kFuzzGraph("graph", FuzzGraph);

}  // namespace
}  // namespace weft::trainer
