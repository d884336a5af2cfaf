// The chat template that `model.chat_template` gives a model.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "trainer/models/folder/model_export.h"

namespace weft::trainer {

// The local file or folder for `name`, which may be on the hub. Fails unless its template parses.
absl::StatusOr<std::string> ResolveChatTemplate(const std::string& name);

// `files` with the templates of `source` in place of their own, unless `source` is empty.
absl::StatusOr<ModelFiles> WithChatTemplate(absl::StatusOr<ModelFiles> files,
                                            const std::string& source);

}  // namespace weft::trainer
