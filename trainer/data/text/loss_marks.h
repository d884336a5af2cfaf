// The fields with which data says what is to be learned. Each is honoured or refused, since to
// ignore one would train on something else than was meant.
#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/text/row.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// Absent unless it is 0, 1, false or true.
std::optional<bool> AsSwitch(const Json& value);

// False if a field such as `"weight": 0` says that none of the row is scored.
absl::StatusOr<bool> IsRowLearned(const Json& row);

// The same for each of the assistant's turns, in order. Without `allows_any_role`, a turn of an
// unknown role must say that it is not learned, since the role may be some model's name.
absl::StatusOr<std::vector<bool>> LearnedAnswers(const Json& messages, bool allows_any_role = true);

// Leaves unscored whatever any mask beside `input_ids` has a 0 for. Returns whether there is one.
absl::StatusOr<bool> ApplyLossMasks(const Json& json, Row& row);

// Cuts `row` where position_ids, seq_lengths or cu_seqlens say that another starts. `row` may have
// lost its padding by now.
absl::StatusOr<std::vector<Row>> Unpack(const Json& json, Row row);

// Fails on any other field that seems to say what is scored, or where rows start.
absl::Status CheckNoOtherMarks(const Json& row);

}  // namespace weft::trainer
