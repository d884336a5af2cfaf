// A chat together with a template, rendered so that each byte is known to be either the template's
// or part of a certain message.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/jinja/interpreter.h"
#include "trainer/data/tokenizer/chat/span.h"
#include "trainer/io/json.h"

namespace weft::trainer {

inline constexpr std::array<std::string_view, 4> kReasoningFields = {
    "reasoning_content", "thinking", "reasoning", "thought"};

// A string or number that a message says. Roles and the ids of calls are not parts.
struct Part {
  enum class Kind : uint8_t {
    kPlain,
    kReasoning,
    kCallName,    // Templates repeat it in the header of the tool's result.
    kToolResult,  // Some formats keep results in the message that made the calls.
  };

  const Json* value;
  size_t message;
  std::string_view field;  // Of the message, such as "content".
  Kind kind;
};

struct Transcript {
  struct Piece : Span {
    const Part* part;
  };

  jinja::Rendering rendering;
  std::vector<Piece> pieces;  // Where the parts went, in the order of the text.

  std::string_view text() const { return rendering.text; }
  std::string_view Between(size_t begin, size_t end) const {
    return text().substr(begin, end - begin);
  }
};

// It refers to all that it is given, which must outlive it.
class Conversation {
 public:
  Conversation(const jinja::Template& statements, const Json::Array& messages,
               std::vector<jinja::Variable> variables);

  size_t size() const { return messages_.size(); }
  const Json& message(size_t index) const { return *messages_[index]; }
  std::string_view role(size_t index) const { return TextField(message(index), "role"); }
  std::span<const Part> parts() const { return parts_; }
  std::span<const jinja::Variable> variables() const { return variables_; }

  // The first `count` messages, then the generation prompt if `prompts`.
  absl::StatusOr<Transcript> Render(size_t count, bool prompts = false) const;
  // The first `count` messages, then `others`, which have no parts.
  absl::StatusOr<Transcript> RenderWith(size_t count, std::span<const Json> others,
                                        bool prompts = false) const;

 private:
  void AddParts(const Json& value, const Part& outer, bool in_arguments);

  const jinja::Template& statements_;
  std::vector<const Json*> messages_;
  std::vector<jinja::Variable> variables_;
  std::vector<Part> parts_;
  absl::flat_hash_map<const Json*, size_t> part_of_value_;
};

// Whether `source` is `value` or lies within it.
bool IsWithin(const Json* source, const Json& value);

}  // namespace weft::trainer
