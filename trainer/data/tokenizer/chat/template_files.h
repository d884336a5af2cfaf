// Where chat templates are kept.
#pragma once

#include <map>
#include <string>

#include "absl/status/statusor.h"

namespace weft::trainer {

struct TemplateFile {
  std::string path;
  std::string text;
};

// A model's templates by name, such as "default" and "tool_use", found as `transformers` finds
// them. `path` is its folder, or a file that holds the default template. Fails if there is none.
absl::StatusOr<std::map<std::string, TemplateFile>> ReadChatTemplates(const std::string& path);

}  // namespace weft::trainer
