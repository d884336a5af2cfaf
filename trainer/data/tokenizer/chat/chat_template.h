// Conversations to tokens, as `apply_chat_template` makes them, for the ChatML and Llama 3
// families.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/json.h"

namespace weft::trainer {

struct ChatTokens {
  std::vector<int32_t> ids;
  // The half-open range of each assistant's turn: what it says, and the token that ends it.
  std::vector<std::pair<size_t, size_t>> answers;
  // Earlier turns whose reasoning the template leaves out on purpose.
  int64_t dropped_reasoning = 0;
};

// `messages` is a list of objects with a `role` and a `content`. Thread-safe.
class ChatTemplate {
 public:
  // From chat_template.jinja, or else tokenizer_config.json.
  static absl::StatusOr<ChatTemplate> Open(const std::string& folder);

  // With `to_answer`, the text ends by starting the assistant's turn.
  absl::StatusOr<std::string> Render(const Json& messages, bool to_answer) const;

  // Fails if a message or a tool call would not reach the tokens.
  absl::StatusOr<ChatTokens> Encode(const Json& messages, Encoder& encoder) const;

  // Such as "<|im_end|>".
  std::string_view end_of_turn() const;

 private:
  struct Parsed;

  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace weft::trainer
