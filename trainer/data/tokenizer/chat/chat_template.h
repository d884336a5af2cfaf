// Conversations to tokens, as `apply_chat_template` makes them, for any template.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/span.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/json.h"

namespace weft::trainer {

struct ChatTokens {
  std::vector<int32_t> ids;
  // For each of the assistant's messages, the tokens of what it says and of the end of its turn.
  std::vector<std::vector<Span>> answers;
  // Earlier turns whose reasoning the template leaves out on purpose.
  int64_t dropped_reasoning = 0;
};

// `messages` is a list of objects with a `role`, and any of `content`, `reasoning_content` and
// `tool_calls`. They are reshaped for a template that takes another form. `variables` are the other
// arguments of `apply_chat_template`, such as `tools` and `documents`. Thread-safe.
class ChatTemplate {
 public:
  // The template of the model in `folder`, or else that of `source`, a Jinja file or another
  // model's folder. Either way, variables such as `eos_token` are the model's own, if `folder` is
  // not empty.
  static absl::StatusOr<ChatTemplate> Open(const std::string& folder,
                                           const std::string& source = "");

  // With the variable `add_generation_prompt`, the text ends by starting the assistant's turn.
  absl::StatusOr<std::string> Render(const Json& messages, const Json::Object& variables) const;

  // Fails if a message, a tool call, a tool or a document would not reach the tokens.
  absl::StatusOr<ChatTokens> Encode(const Json& messages, const Json::Object& variables,
                                    Encoder& encoder) const;

  // The texts that end the assistant's turn, such as "<|im_end|>". The usual one is first.
  std::span<const std::string> stops() const;

 private:
  struct Templates;

  explicit ChatTemplate(std::shared_ptr<const Templates> templates)
      : templates_(std::move(templates)) {}

  std::shared_ptr<const Templates> templates_;
};

}  // namespace weft::trainer
