// The regular expressions of tokenizer.json. They are written for Oniguruma, and run on PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

struct pcre2_real_code_8;

namespace weft::trainer {

// Thread-safe.
class Pattern {
 public:
  struct Match {
    size_t begin;
    size_t end;
  };

  // Refuses what the two libraries read differently, and a pattern that can match nothing.
  static absl::StatusOr<Pattern> FromRegex(std::string_view regex);
  static absl::StatusOr<Pattern> FromLiteral(std::string_view text);
  // The `pattern` of a Split or Replace step, which is one or the other.
  static absl::StatusOr<Pattern> OfStep(const Json& step);

  // The first match at or after `from` in valid UTF-8, or else an empty one at the end.
  absl::StatusOr<Match> Find(std::string_view text, size_t from) const;

 private:
  static absl::StatusOr<Pattern> Compile(std::string_view source, uint32_t options);

  std::shared_ptr<pcre2_real_code_8> code_;
  bool is_native_ = false;  // A system may forbid the just-in-time compiler.
};

// A Replace step, of a normalizer or a decoder.
struct Replacement {
  static absl::StatusOr<Replacement> Parse(const Json& step);

  // Fails if the result is far longer than the text that the first step was given, since steps that
  // feed each other could otherwise fill the memory.
  absl::StatusOr<std::string> Apply(std::string_view text, size_t first_size) const;

  Pattern pattern;
  std::string content;
};

// Bounds the work that a tokenizer's file can ask for.
inline constexpr size_t kMaxTokenizerSteps = 64;

}  // namespace weft::trainer
