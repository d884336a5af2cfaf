// Finds what a chat template leaves out of a conversation.
//
// Searching the rendered text would not do, since a short message such as "Yes" may stand in it by
// chance. So each part gets a marker of its own, and the conversation is rendered once more.
#pragma once

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft {

using RenderMessages = absl::FunctionRef<absl::StatusOr<std::string>(const Json& messages)>;

// Fails, naming the message, if its content, a tool call or its reasoning would not be rendered.
// Some templates print reasoning only for the latest turn, on purpose. That is no error, and the
// result counts the turns which lose theirs so.
absl::StatusOr<int64_t> CheckNothingIsDropped(const Json::Array& messages, RenderMessages render);

}  // namespace weft
