#include "trainer/cli/arguments.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "absl/strings/numbers.h"
#include "autograd/base/status.h"
#include "trainer/engine/options.h"

namespace weft::trainer {
namespace {

bool IsFlag(std::string_view word) { return word.starts_with("--"); }

}  // namespace

bool Arguments::TakeSwitch(std::string_view name) {
  return std::erase(words_, absl::StrCat("--", name)) > 0;
}

absl::StatusOr<std::optional<std::string>> Arguments::TakeText(std::string_view name) {
  const std::string flag = absl::StrCat("--", name);
  std::optional<std::string> text;
  for (auto word = words_.begin(); word != words_.end();) {
    if (word->starts_with(flag + "=")) {
      text = word->substr(flag.size() + 1);
      word = words_.erase(word);
    } else if (*word == flag) {
      if (word + 1 == words_.end()) return InvalidArgument(flag, " needs a value");
      text = word[1];
      word = words_.erase(word, word + 2);
    } else {
      ++word;
    }
  }
  return text;
}

absl::Status Arguments::TakeNumber(std::string_view name, int64_t& number) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> text, TakeText(name));
  if (!text || (absl::SimpleAtoi(*text, &number) && number >= 0)) return absl::OkStatus();
  return InvalidArgument("--", name, "=", *text, ": expected a whole number, 0 or more");
}

absl::Status Arguments::TakeNumber(std::string_view name, double& number) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> text, TakeText(name));
  if (!text || (absl::SimpleAtod(*text, &number) && std::isfinite(number) && number >= 0))
    return absl::OkStatus();
  return InvalidArgument("--", name, "=", *text, ": expected a number, 0 or more");
}

absl::StatusOr<RunConfig> Arguments::FinishWithRunFile() {
  std::vector<std::string> flags;
  for (std::string& word : std::exchange(words_, {})) {
    (IsFlag(word) && word.find('.') < word.find('=') ? flags : words_).push_back(std::move(word));
  }
  WEFT_ASSIGN_OR_RETURN(const std::string path, TakeFile("a run file"));
  WEFT_ASSIGN_OR_RETURN(RunConfig config, LoadRunConfig(path, flags));
  // A flag with no section is probably another trainer's name for one of Weft's keys.
  if (!words_.empty() && IsFlag(words_[0])) {
    const absl::Status unknown = UnknownKey(words_[0].substr(2, words_[0].find('=') - 2));
    return InvalidArgument(words_[0], ": unknown flag (see weft --help), and ", unknown.message());
  }
  WEFT_RETURN_IF_ERROR(Finish());
  return config;
}

absl::StatusOr<std::string> Arguments::TakeFile(std::string_view what) {
  const auto found = std::ranges::find_if_not(words_, IsFlag);
  if (found == words_.end()) return InvalidArgument("name ", what, " (see weft --help)");
  std::string file = std::move(*found);
  words_.erase(found);
  return file;
}

absl::Status Arguments::Finish() const {
  if (words_.empty()) return absl::OkStatus();
  return InvalidArgument(words_[0], IsFlag(words_[0]) ? ": unknown flag" : ": unexpected argument",
                         " (see weft --help)");
}

absl::StatusOr<DeviceKind> TakeDevice(Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> device, arguments.TakeText("device"));
  if (device == "cpu") return DeviceKind::kCpu;
  if (device == "cuda") return DeviceKind::kCuda;
  if (!device || device == "auto") return DeviceKind::kAuto;
  return InvalidArgument("--device=", *device, ": expected auto, cpu or cuda");
}

}  // namespace weft::trainer
