// Chat templates, which must then render a conversation.
#include "trainer/data/tokenizer/chat/chat_template.h"

#include <string>
#include <vector>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzChatTemplate(std::string_view input) {
  const std::string folder(FolderOf(FuzzFile("chat_template.jinja", input)));
  WEFT_ASSIGN_OR_RETURN(const ChatTemplate chat, ChatTemplate::Open(folder));
  static const Json kPlain = *ParseJson(R"([{"role": "user", "content": " é "},
      {"role": "assistant", "content": "b"}])");
  static const Json kWithCall = *ParseJson(R"([{"role": "user", "content": ""},
      {"role": "assistant", "reasoning_content": "c", "tool_calls": [{"type": "function",
       "function": {"name": "f", "arguments": {"x": [1.5, null, "<think>"]}}}]},
      {"role": "tool", "content": "d"}, {"role": "assistant", "content": ""}])");
  Encoder encoder(Tokenizer::Bytes());
  for (const Json* messages : {&kPlain, &kWithCall}) {
    const absl::StatusOr<ChatTokens> tokens = chat.Encode(*messages, {}, encoder);
    if (!tokens.ok()) continue;
    size_t done = 0;
    for (const std::vector<Span>& answer : tokens->answers) {
      for (const auto [begin, end] : answer) {
        CHECK(done <= begin && begin <= end && end <= tokens->ids.size());
        done = end;
      }
    }
  }
  return chat.Render(kPlain, {{"add_generation_prompt", true}}).status();
}

const FuzzTarget kFuzzChatTemplate("chat_template", FuzzChatTemplate);

}  // namespace
}  // namespace weft::trainer
