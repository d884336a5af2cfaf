// Rewrites text before it is cut into words.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/pattern.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Thread-safe.
class Normalizer {
 public:
  // From the `normalizer` of tokenizer.json: any NFC, Prepend and Replace steps.
  static absl::StatusOr<Normalizer> Parse(const Json& json);

  bool does_nothing() const { return steps_.empty(); }
  // Nothing is prepended to a text that `continues` another.
  absl::StatusOr<std::string> Apply(std::string_view text, bool continues = false) const;

 private:
  struct Step {
    bool nfc = false;
    std::string prefix;
    std::optional<Replacement> replacement;
  };

  absl::Status AddSteps(const Json& json);

  std::vector<Step> steps_;
};

}  // namespace weft::trainer
