// Refuses a row whose shape would leave out a field that is meant for the model.
#pragma once

#include "absl/status/status.h"
#include "trainer/data/text/row.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Such a field is one that other trainers put into the text, or one that `names` maps. It is not
// lost if its text stands among the tokens of `row`, which `json` gave as `shape`.
absl::Status CheckNoFieldIsLost(const Json& json, RowShape shape, const FieldNames& names,
                                const Row& row, const Tokenizer& tokenizer);

}  // namespace weft::trainer
