#include "trainer/train/data_report.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/data/tokenizer/unicode.h"
#include "trainer/models/language/token_feed.h"
#include "trainer/train/resume/run_folder.h"

namespace weft::trainer {
namespace {

// A token that stands for no text shows as its id.
std::string MarkedText(const DataReport::Example& example,
                       const absl::StatusOr<Tokenizer>& tokenizer) {
  std::string text;
  bool marking = false;
  for (size_t i = 0; i < example.tokens.size(); ++i) {
    const std::string_view piece = tokenizer.ok() ? tokenizer->Decode(example.tokens[i]) : "";
    const bool within_character = !piece.empty() && ContinuesUtf8(piece[0]);
    if (!within_character && marking != (example.labels[i] != kUnscoredTarget)) {
      marking = !marking;
      text += marking ? "«" : "»";
    }
    text += piece.empty() ? absl::StrCat("<", example.tokens[i], ">") : std::string(piece);
  }
  return absl::StrCat(text, marking ? "»" : "");
}

absl::StatusOr<std::vector<DataReport::Example>> FirstExamples(const Dataset& data, int64_t seq_len,
                                                               int64_t count) {
  std::vector<DataReport::Example> examples;
  std::vector<int32_t> inputs(seq_len);
  std::vector<int32_t> targets(seq_len);
  for (int64_t at = 0; at < data.num_sequences() && std::ssize(examples) < count; ++at) {
    WEFT_RETURN_IF_ERROR(data.Fill(at, 1, inputs, targets));
    int64_t start = 0;
    for (const int64_t length : data.LengthsAt(at)) {
      if (std::ssize(examples) == count) break;
      DataReport::Example& example = examples.emplace_back(DataReport::Example{at});
      int32_t label = kUnscoredTarget;
      for (const int64_t end = start + length; start < end; ++start) {
        example.tokens.push_back(inputs[start]);
        example.labels.push_back(std::exchange(label, targets[start]));
      }
      if (label == kUnscoredTarget) continue;
      example.tokens.push_back(label);  // A stream's last token is only a target.
      example.labels.push_back(label);
    }
  }
  return examples;
}

}  // namespace

absl::StatusOr<DataReport> ReportData(const RunConfig& config, const Job& job, int64_t rows) {
  DataReport report = {.config = config};
  for (const DataSplit split : {DataSplit::kTrain, DataSplit::kValid}) {
    if (split == DataSplit::kValid && !config.data.has_validation()) break;
    WEFT_ASSIGN_OR_RETURN(const auto opened,
                          job.task->OpenFeed(split, RunFolder(config.output.dir).OutputPaths()));
    const auto* feed = dynamic_cast<const TokenFeed*>(opened.get());
    const std::string name = split == DataSplit::kTrain ? "train" : "valid";
    if (feed == nullptr) {
      report.parts.push_back({.name = name,
                              .sequences = opened->size(),
                              .survey = opened->survey(),
                              .fingerprint = opened->fingerprint()});
      continue;
    }
    report.config.train.seq_len = feed->options().seq_len;
    const Dataset& data = feed->data();
    const std::string& folder = feed->options().tokenizer_folder;
    const absl::StatusOr<Tokenizer> tokenizer =
        folder.empty() ? Tokenizer::Bytes() : Tokenizer::Open(folder);
    DataReport::Part part = {.name = name,
                             .files = std::ssize(data.files()),
                             .sequences = data.num_sequences(),
                             .components = data.components(),
                             .survey = data.survey(),
                             .counts = data.Count(),
                             .fingerprint = data.fingerprint()};
    WEFT_ASSIGN_OR_RETURN(part.examples, FirstExamples(data, feed->options().seq_len, rows));
    for (DataReport::Example& example : part.examples)
      example.text = MarkedText(example, tokenizer);
    report.parts.push_back(std::move(part));
  }
  const int64_t sequences = report.parts[0].sequences;
  report.steps = TotalSteps(config.train, sequences);
  report.epochs =
      static_cast<double>(report.steps * config.train.batch) / static_cast<double>(sequences);
  return report;
}

double DataReport::EpochsOf(const DataComponent& component) const {
  return component.share * static_cast<double>(steps * config.train.batch) /
         static_cast<double>(component.sequences);
}

std::string DataReport::ToString() const {
  std::string text;
  for (const Part& part : parts) {
    if (part.files == 0) {
      absl::StrAppendFormat(&text, "%s: %d examples\n", part.name, part.sequences);
      continue;
    }
    const auto room = static_cast<double>(part.sequences * config.train.seq_len);
    absl::StrAppendFormat(&text, "%s: %d file%s, ", part.name, part.files,
                          part.files == 1 ? "" : "s");
    if (part.counts.rows > 0) absl::StrAppendFormat(&text, "%d rows, ", part.counts.rows);
    absl::StrAppendFormat(&text, "%d tokens, %d scored\n  %d sequences of %d, %.1f%% padding\n",
                          part.counts.tokens, part.counts.scored, part.sequences,
                          config.train.seq_len,
                          100 * (1 - (static_cast<double>(part.counts.tokens) / room)));
    for (const std::string& note : part.survey.Notes(config.data.overflow))
      absl::StrAppend(&text, "  ", note, "\n");
  }
  absl::StrAppendFormat(&text, "%d steps of %d sequences are %.4g epochs\n", steps,
                        config.train.batch, epochs);
  for (const DataComponent& component : parts[0].components) {
    if (parts[0].components.size() == 1) break;
    absl::StrAppendFormat(&text, "  %s: %.3g%% of them, %.4g epochs of its %d sequences\n",
                          component.name, 100 * component.share, EpochsOf(component),
                          component.sequences);
  }
  for (const Part& part : parts) {
    for (const Example& example : part.examples) {
      absl::StrAppendFormat(&text, "\n%s, sequence %d: %d tokens, «scored»\n  %s\n", part.name,
                            example.sequence, example.tokens.size(),
                            absl::StrReplaceAll(example.text, {{"\n", "\n  "}}));
    }
  }
  return text;
}

Json DataReport::ToJson() const {
  Json::Array sources;
  for (const DataComponent& component : parts[0].components) {
    sources.emplace_back(Json::Object{{"path", component.name},
                                      {"sequences", component.sequences},
                                      {"share", component.share},
                                      {"epochs", EpochsOf(component)}});
  }
  Json::Object json = {{"steps", steps}, {"epochs", epochs}, {"sources", std::move(sources)}};
  for (const Part& part : parts) {
    Json::Array examples;
    for (const Example& example : part.examples) {
      examples.emplace_back(
          Json::Object{{"sequence", example.sequence},
                       {"input_ids", Json::Array(example.tokens.begin(), example.tokens.end())},
                       {"labels", Json::Array(example.labels.begin(), example.labels.end())}});
    }
    json.emplace_back(
        part.name,
        Json::Object{
            {"files", part.files},
            {"rows", part.counts.rows},
            {"long_rows", part.survey.long_rows},
            {"split_rows", part.survey.split_rows},
            {"rows_with_special_tokens", part.survey.rows_with_special_tokens},
            {"unscored_rows", part.survey.unscored_rows + part.survey.rows_truncated_to_unscored},
            {"rows_truncated_to_unscored", part.survey.rows_truncated_to_unscored},
            {"dropped_reasoning", part.survey.dropped_reasoning},
            {"sequences", part.sequences},
            {"tokens", part.counts.tokens},
            {"scored_tokens", part.counts.scored},
            {"fingerprint", part.fingerprint},
            {"first_rows", std::move(examples)}});
  }
  return json;
}

}  // namespace weft::trainer
