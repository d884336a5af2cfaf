#include "trainer/data/survey.h"

#include <string_view>

#include "absl/strings/str_cat.h"
#include "trainer/io/json.h"

namespace weft::trainer {
namespace {

// Adds "3 rows WHAT" unless the count is 0.
void AddNote(std::vector<std::string>& notes, int64_t count, std::string_view noun,
             std::string_view what) {
  if (count > 0) notes.push_back(absl::StrCat(count, " ", noun, count == 1 ? " " : "s ", what));
}

std::vector<std::string> ReadingNotes(const DataSurvey& survey) {
  std::vector<std::string> notes;
  AddNote(notes, survey.skipped_files, "file", "of the model or of a run skipped");
  if (!survey.held_out_files.empty()) {
    AddNote(notes, std::ssize(survey.held_out_files), "file",
            absl::StrCat("left out of training for being in data.valid: ", survey.held_out_files[0],
                         survey.held_out_files.size() > 1 ? ", ..." : ""));
  }
  AddNote(notes, survey.files_found_to_be_rows, "file",
          R"(read as rows, which data.kind = "text" would read as prose)");
  AddNote(notes, survey.marked_rows, "row",
          "with turns or tokens that a weight or a mask leaves unscored");
  AddNote(notes, survey.unpacked_rows, "row", "taken apart from lines that were packed already");
  AddNote(notes, survey.rows_with_own_ends, "row",
          "with a BOS or end-of-text token spelled out, so that no second one is added");
  return notes;
}

}  // namespace

std::vector<std::string> DataSurvey::ChangeNotes() const {
  std::vector<std::string> notes = ReadingNotes(*this);
  AddNote(notes, csv_files, "file",
          R"(of CSV or TSV, which data.kind = "text" would read as prose)");
  AddNote(notes, messages_with_system_field, "row",
          R"(whose system field becomes a turn, which data.fields = { system = "" } would ignore)");
  return notes;
}

std::vector<std::string> DataSurvey::Notes(Overflow overflow) const {
  std::vector<std::string> notes = ReadingNotes(*this);
  if (is_validated_on) notes.emplace_back("these files are data.valid too, so nothing is held out");
  AddNote(notes, held_out_rows, "row", "held out for validation");
  AddNote(notes, held_out_sequences, "sequence", "held out for validation");
  AddNote(notes, long_rows, "row",
          overflow == Overflow::kDrop    ? "longer than train.seq_len dropped"
          : overflow == Overflow::kSplit ? "longer than train.seq_len split"
                                         : "longer than train.seq_len truncated");
  AddNote(notes, rows_with_special_tokens, "row",
          "whose text spells a special token, which becomes that token");
  AddNote(notes, chats_read_as_text, "row",
          R"(read as plain text, though other fields hold a chat; data.fields can map text to "")");
  AddNote(notes, rows_truncated_to_unscored, "row", "left with nothing scored by truncation");
  AddNote(notes, unscored_rows, "row", "with nothing scored");
  AddNote(notes, dropped_reasoning, "earlier turn", "whose reasoning the chat template drops");
  if (!stop_without_token.empty()) {
    notes.push_back(
        absl::StrCat("the tokenizer has no token for ", Json(stop_without_token).Brief(),
                     ", so turns end in plain text; pass it to `generate` in stop_strings"));
  }
  return notes;
}

}  // namespace weft::trainer
