// What was noticed while opening a run's data, to be reported to the user.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <vector>

#include "trainer/config/data_format.h"

namespace weft::trainer {

struct DataSurvey {
  // Files that the patterns matched.
  int64_t skipped_files = 0;                // Of the model or of a run.
  std::vector<std::string> held_out_files;  // Left out, since data.valid names them.
  bool is_validated_on = false;             // data.valid names them all, and they stay.
  int64_t files_found_to_be_rows = 0;       // By a name such as "a.jsonl.00".
  int64_t csv_files = 0;

  // Rows with more than seq_len tokens, whatever was done with them.
  int64_t long_rows = 0;
  int64_t split_rows = 0;  // Those that were cut into several sequences. The next two omit them.
  int64_t longest_row = 0;
  std::string first_long_row;  // Its file and line.

  // Of the rows in use. RowFacts says more.
  int64_t rows_truncated_to_unscored = 0;
  int64_t unscored_rows = 0;  // Rows that score nothing even before truncation.
  int64_t marked_rows = 0;
  int64_t unpacked_rows = 0;
  int64_t rows_with_own_ends = 0;
  int64_t rows_with_special_tokens = 0;
  int64_t chats_read_as_text = 0;
  int64_t messages_with_system_field = 0;
  int64_t dropped_reasoning = 0;
  std::set<int32_t> stop_tokens;  // The ends of turns and texts that the rows teach.
  // What ends a turn under model.chat_template, if the tokenizer has no token for it.
  std::string stop_without_token;

  // For data.valid_fraction. They count in the survey of the training data.
  int64_t held_out_rows = 0;
  int64_t held_out_sequences = 0;  // Of text and token files.

  int64_t stream_tokens = 0;  // Of text and token files.
  bool reads_bytes = false;   // Text was taken one token a byte, for want of a tokenizer.

  // A line for each way in which an earlier Weft would have read these files otherwise.
  std::vector<std::string> ChangeNotes() const;
  // A line for each way in which the files were not taken as they stand, or go partly unused.
  std::vector<std::string> Notes(Overflow overflow) const;
};

}  // namespace weft::trainer
