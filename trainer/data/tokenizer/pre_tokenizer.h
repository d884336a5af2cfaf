// Cuts text into the words that merges stay within.
#pragma once

#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/pattern.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Thread-safe.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view)>;

  // From the `pre_tokenizer` of tokenizer.json: any Split and Digits steps, then ByteLevel.
  static absl::StatusOr<PreTokenizer> Parse(const Json& json);

  absl::Status ForEachWord(std::string_view text, WordSink sink) const {
    return Apply(0, text, sink);
  }

 private:
  // Each step cuts the pieces that the one before it made.
  struct Step {
    Pattern pattern;
    bool keeps_matches = true;
    bool keeps_gaps = true;
    bool adds_space = false;  // Before a piece that does not start with one.
  };

  absl::Status AddSteps(const Json& json);
  absl::Status AddSplit(const Json& json);
  absl::Status Apply(size_t index, std::string_view text, WordSink sink) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
};

}  // namespace weft::trainer
