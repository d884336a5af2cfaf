// From one row of a data file to its tokens and labels.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/data_file.h"
#include "trainer/data/text/row_fields.h"
#include "trainer/data/text/row_shape.h"
#include "trainer/data/text/text_format.h"
#include "trainer/data/tokenizer/tokenizer.h"

namespace weft::trainer {

// What the line of a row said or held, for the notes on a run's data.
struct RowFacts {
  // The tokens that end a text or a chat's turn and that the row scores, then -1.
  std::array<int32_t, 4> stop_tokens = {-1, -1, -1, -1};
  FieldSet found_fields = 0;      // Those that data.fields maps and the row has.
  uint8_t dropped_reasoning = 0;  // Turns whose reasoning the template leaves out on purpose.
  RowShape shape = RowShape::kTokens;
  bool passes_over_chat = false;  // As in ShapeMatch.
  bool has_loss_marks = false;    // A mask or a weight left tokens unscored.
  bool was_packed = false;        // The line held other rows too.
  bool has_own_ends = false;      // Its text spelled out the BOS or the end-of-text token.
  bool spells_special_token = false;
  bool has_system_field = false;  // As in ChatInput.
};

// As in Hugging Face: labels[i] is what should be predicted for tokens[i], not after it.
struct Row {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;
  RowFacts facts;
};

// `text` is the JSON of the row at `line` of `file`. It gives one row, or several if it is packed
// already. Errors start with the line.
absl::StatusOr<std::vector<Row>> ParseRows(std::string_view text, const DataFile& file,
                                           int64_t line, const TextFormat& format,
                                           Encoder& encoder);

}  // namespace weft::trainer
