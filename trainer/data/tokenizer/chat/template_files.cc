#include "trainer/data/tokenizer/chat/template_files.h"

#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/strip.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/settings.h"
#include "trainer/io/path.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

using TemplateFiles = std::map<std::string, TemplateFile>;

absl::Status AddFile(std::string_view name, const std::string& path, TemplateFiles& files) {
  WEFT_ASSIGN_OR_RETURN(std::string text, ReadText(path));
  if (absl::StripAsciiWhitespace(text).empty()) return InvalidArgument(path, ": is empty");
  files[std::string(name)] = {path, std::move(text)};
  return absl::OkStatus();
}

absl::Status AddJinjaFiles(const std::string& folder, TemplateFiles& files) {
  if (const std::string path = JoinPath(folder, "chat_template.jinja"); PathExists(path)) {
    WEFT_RETURN_IF_ERROR(AddFile("default", path, files));
  }
  const std::string more = JoinPath(folder, "additional_chat_templates");
  if (!IsFolder(more)) return absl::OkStatus();
  WEFT_ASSIGN_OR_RETURN(const std::vector<std::string> names, ListFolder(more));
  for (const std::string& name : names) {
    if (!name.ends_with(".jinja") || name.starts_with('.')) continue;
    WEFT_RETURN_IF_ERROR(AddFile(absl::StripSuffix(name, ".jinja"), JoinPath(more, name), files));
  }
  return absl::OkStatus();
}

// The field holds one template, or a list of named ones.
absl::Status AddFromSettings(const std::string& folder, std::string_view file,
                             TemplateFiles& files) {
  WEFT_ASSIGN_OR_RETURN(const Json settings, ReadOptionalObject(folder, file));
  const auto add = [&](std::string_view name, std::string_view text) {
    if (!text.empty()) files[std::string(name)] = {JoinPath(folder, file), std::string(text)};
  };
  add("default", TextField(settings, "chat_template"));
  for (const Json& named : ListField(settings, "chat_template")) {
    add(TextField(named, "name"), TextField(named, "template"));
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<TemplateFiles> ReadChatTemplates(const std::string& path) {
  TemplateFiles files;
  if (!IsFolder(path)) {
    if (path.ends_with(".json")) {
      return InvalidArgument(path, ": is not a Jinja file; name the folder that holds it");
    }
    WEFT_RETURN_IF_ERROR(AddFile("default", path, files));
    return files;
  }
  WEFT_RETURN_IF_ERROR(AddJinjaFiles(path, files));
  for (const char* settings : {"tokenizer_config.json", "chat_template.json"}) {
    if (files.empty()) WEFT_RETURN_IF_ERROR(AddFromSettings(path, settings, files));
  }
  if (files.empty()) {
    return InvalidArgument(path, ": has no chat template, in chat_template.jinja or in ",
                           "tokenizer_config.json; model.chat_template can give a model one");
  }
  return files;
}

}  // namespace weft::trainer
