// Cuts text into the words that merges stay within.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/pattern.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Which pieces of a text get a space before them, if they do not start with one.
enum class Prepends : uint8_t { kNever, kFirst, kAlways };

// The fields of a Metaspace step, which spells each space as another character.
struct Metaspace {
  static absl::StatusOr<Metaspace> Parse(const Json& json);

  std::string replacement;
  Prepends prepends = Prepends::kAlways;
  bool splits = true;
};

// Where a piece of text begins.
enum class PieceStart : uint8_t {
  kText,       // At the start of the text.
  kAfterCut,   // After an added token, or where a step has cut the text.
  kContinued,  // Within a piece, whose first part was encoded earlier.
};

// Thread-safe.
class PreTokenizer {
 public:
  using WordSink = absl::FunctionRef<void(std::string_view)>;

  // From the `pre_tokenizer` of tokenizer.json: any Split and Digits steps, a Metaspace among them,
  // and perhaps ByteLevel last.
  static absl::StatusOr<PreTokenizer> Parse(const Json& json);

  // Whether the vocabulary is of bytes, and not of characters.
  bool is_byte_level() const { return is_byte_level_; }

  absl::Status ForEachWord(std::string_view text, PieceStart start, WordSink sink) const {
    return Apply(0, text, start, sink);
  }

 private:
  // What becomes of a pattern's matches. The names are those of tokenizer.json.
  enum class Behavior : uint8_t {
    kIsolated,
    kRemoved,
    kMergedWithPrevious,
    kMergedWithNext,
    kContiguous,
  };

  // Each step respells the pieces that the one before it made, and then cuts them.
  struct Step {
    std::string space = " ";
    Prepends prepends = Prepends::kNever;
    std::optional<Pattern> pattern;
    Behavior behavior = Behavior::kIsolated;
    bool invert = false;  // The gaps between the matches count as the matches.

    // Whether two neighbouring stretches are in one piece, given which of them are matches.
    bool Joins(bool left_matches, bool right_matches) const;
  };

  absl::Status AddSteps(const Json& json);
  absl::Status AddSplit(const Json& json);
  absl::Status AddMetaspace(const Json& json);
  absl::Status Apply(size_t index, std::string_view text, PieceStart start, WordSink sink) const;
  absl::Status Cut(size_t index, std::string_view text, PieceStart start, WordSink sink) const;

  std::vector<Step> steps_;
  bool is_byte_level_ = false;
  bool has_metaspace_ = false;
};

}  // namespace weft::trainer
