// Text in any encoding.
#include "trainer/io/text.h"

#include <string>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzText(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(FuzzFile("text", input)));
  CHECK_EQ(text.find_first_of(std::string_view("\r\0", 2)), std::string::npos);
  return absl::OkStatus();
}

const FuzzTarget kFuzzText("text", FuzzText);

}  // namespace
}  // namespace weft::trainer
