// One turn of a chat, from the spellings of ShareGPT, OpenAI's API and others to the one that
// `transformers` gives a chat template.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/text/row_fields.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// "user" for "human", "assistant" for "gpt" and so on. Any other role is unchanged.
std::string UsualRole(const std::string& role);

// The result has a `role`, and any of `content` as one string, `reasoning_content`, and
// `tool_calls` whose arguments are objects. Other members stay, unless they are null. Without
// `keeps_role`, roles such as "human" and "gpt" get their usual names. Adds to `found` the fields
// that `file` maps and the turn has.
absl::StatusOr<Json> StandardTurn(const Json& turn, const DataFile& file, bool keeps_role,
                                  FieldSet& found);

// An object such as a tool's schema, as it was before `file` stored it: as JSON text, or in a
// Parquet struct, which has a null for every key that only other rows use.
Json StoredObject(const Json& value, const DataFile& file);

}  // namespace weft::trainer
