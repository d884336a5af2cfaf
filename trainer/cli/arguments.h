// The words after a command. Run-file keys are flags too and are known only at run time, which is
// why this is not Abseil's flags library.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/config/run_config.h"

namespace weft::trainer {

using CommandLine = std::span<const std::string>;

// Each Take removes what it finds. A flag's value follows `=` or is the next word, and if a flag
// is repeated the last one wins.
class Arguments {
 public:
  // `command_line` starts with the program and the command, and must outlive this.
  explicit Arguments(CommandLine command_line)
      : command_line_(command_line), words_(command_line.begin() + 2, command_line.end()) {}

  CommandLine command_line() const { return command_line_; }

  bool TakeSwitch(std::string_view name);
  absl::StatusOr<std::optional<std::string>> TakeText(std::string_view name);
  // Leaves `number` alone if the flag is absent. It must be 0 or more.
  absl::Status TakeNumber(std::string_view name, int64_t& number);
  absl::Status TakeNumber(std::string_view name, double& number);
  // The first word that is not a flag. Take the flags first.
  absl::StatusOr<std::string> TakeFile(std::string_view what);

  // Fails if a word is left.
  absl::Status Finish() const;
  // Takes what is left as a run file and its --section.key=value flags.
  absl::StatusOr<RunConfig> FinishWithRunFile();

 private:
  CommandLine command_line_;
  std::vector<std::string> words_;  // Those not yet taken.
};

// --device=auto, cpu or cuda.
absl::StatusOr<DeviceKind> TakeDevice(Arguments& arguments);

}  // namespace weft::trainer
