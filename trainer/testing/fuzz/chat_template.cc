// Chat templates, which must then render a conversation.
#include "trainer/data/tokenizer/chat/chat_template.h"

#include <string>

#include "autograd/base/status.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzChatTemplate(std::string_view input) {
  const std::string folder(FolderOf(FuzzFile("chat_template.jinja", input)));
  WEFT_ASSIGN_OR_RETURN(const ChatTemplate chat, ChatTemplate::Open(folder));
  const Json messages = Json::Array{Json::Object{{"role", "user"}, {"content", " é "}},
                                    Json::Object{{"role", "assistant"}, {"content", "b"}}};
  return chat.Render(messages, {{"add_generation_prompt", true}}).status();
}

const FuzzTarget kFuzzChatTemplate("chat_template", FuzzChatTemplate);

}  // namespace
}  // namespace weft::trainer
