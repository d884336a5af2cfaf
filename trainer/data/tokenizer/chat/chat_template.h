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

// Half-open.
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct ChatTokens {
  std::vector<int32_t> ids;
  // For each of the assistant's messages, the tokens of what it says and of the end of its turn.
  std::vector<std::vector<Span>> answers;
  // Earlier turns whose reasoning the template leaves out on purpose.
  int64_t dropped_reasoning = 0;
};

// `messages` is a list of objects with a `role`, and any of `content`, `reasoning_content` and
// `tool_calls`. `variables` are the other arguments of `apply_chat_template`, such as `tools`,
// `documents` and `add_generation_prompt`. Thread-safe.
class ChatTemplate {
 public:
  // From chat_template.jinja, or else tokenizer_config.json.
  static absl::StatusOr<ChatTemplate> Open(const std::string& folder);

  absl::StatusOr<std::string> Render(const Json& messages, const Json::Object& variables) const;

  // Fails if a message or a tool call would not reach the tokens.
  absl::StatusOr<ChatTokens> Encode(const Json& messages, const Json::Object& variables,
                                    Encoder& encoder) const;

  // Such as "<|im_end|>".
  std::string_view end_of_turn() const;

 private:
  struct Parsed;

  explicit ChatTemplate(std::shared_ptr<const Parsed> parsed) : parsed_(std::move(parsed)) {}

  std::shared_ptr<const Parsed> parsed_;
};

}  // namespace weft::trainer
