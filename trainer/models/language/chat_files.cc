#include "trainer/models/language/chat_files.h"

#include <utility>

#include "autograd/base/status.h"
#include "trainer/data/tokenizer/chat/chat_template.h"
#include "trainer/data/tokenizer/chat/template_files.h"
#include "trainer/hub/resolve.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/model_files.h"

namespace weft::trainer {

absl::StatusOr<std::string> ResolveChatTemplate(const std::string& name) {
  absl::StatusOr<std::string> path =
      name.ends_with(".jinja") ? ResolvePath(name) : ResolveModel(name, ModelParts::kAllButWeights);
  WEFT_RETURN_IF_ERROR(path.status());
  WEFT_RETURN_IF_ERROR(ChatTemplate::Open("", *path).status());
  return path;
}

absl::StatusOr<ModelFiles> WithChatTemplate(absl::StatusOr<ModelFiles> files,
                                            const std::string& source) {
  if (!files.ok() || source.empty()) return files;
  std::erase_if(*files, [](const auto& file) {
    return file.first.ends_with(".jinja") || file.first == "chat_template.json";
  });
  WEFT_ASSIGN_OR_RETURN(const auto templates, ReadChatTemplates(source));
  for (const auto& [name, file] : templates) {
    if (name != "default" && (name.empty() || name.find_first_of("/\\") != name.npos)) {
      return InvalidArgument(file.path, ": ", Json(name).Brief(), " cannot name a template's file");
    }
    (*files)[name == "default" ? model_files::kChatTemplate
                               : JoinPath(model_files::kMoreChatTemplates, name + ".jinja")] =
        file.text;
  }
  // `transformers` prefers the files, but some servers read only this field.
  if (const auto config = files->find(model_files::kTokenizerConfig); config != files->end()) {
    Json settings = ParseJson(config->second).value_or(Json());
    if (settings.Find("chat_template") == nullptr) return files;
    Json::Object members = *settings.object();
    std::erase_if(members, [](const auto& member) { return member.first == "chat_template"; });
    config->second = Json(std::move(members)).Dump(2) + "\n";
  }
  return files;
}

}  // namespace weft::trainer
