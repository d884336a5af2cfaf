// Turns each shape of chat that data sets use into the one that chat templates take.
#pragma once

#include <cstddef>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/text/row_fields.h"
#include "trainer/data/text/row_shape.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// As ChatTemplate takes them.
struct ChatInput {
  Json messages;
  Json::Object variables;
  size_t answers_in_prompt = 0;   // This many of the assistant's turns are only context.
  FieldSet found_fields = 0;      // `role` and `content`, if mapped and present.
  bool keeps_roles = false;       // They are in the template's terms, and not another data set's.
  bool has_system_field = false;  // Its system turn is a field of the row.
};

// Whether a row of this shape goes through the chat template.
bool IsChat(const Json& row, RowShape shape);

absl::StatusOr<ChatInput> ChatInputOf(const Json& row, RowShape shape, const DataFile& file);

// Whether every string in `value`, roles apart, stands in `text`.
bool IsWrittenIn(const Json& value, std::string_view text);

}  // namespace weft::trainer
