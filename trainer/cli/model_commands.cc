// `weft sample` and `weft download`, which take a model and no run file.
#include <iostream>
#include <optional>
#include <utility>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/base/status.h"
#include "trainer/cli/arguments.h"
#include "trainer/cli/commands.h"
#include "trainer/cli/printable.h"
#include "trainer/cli/stop_texts.h"
#include "trainer/data/tokenizer/chat/chat_template.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/hub/resolve.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"
#include "trainer/models/folder/adapter_config.h"
#include "trainer/models/folder/model_export.h"
#include "trainer/models/folder/model_folder.h"
#include "trainer/models/sampler.h"

namespace weft::trainer {
namespace {

absl::Status ContinueIds(const ModelFolder& folder, std::string_view list,
                         const SamplingOptions& options) {
  std::vector<int32_t> ids;
  for (const std::string_view word :
       absl::StrSplit(list, absl::ByAnyChar(", []"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(word, &ids.emplace_back()))
      return InvalidArgument("--ids: \"", word, "\" is not a token id");
  }
  WEFT_RETURN_IF_ERROR(Sample(folder, ids, options, [&](int32_t token) { ids.push_back(token); }));
  std::cout << '[' << absl::StrJoin(ids, ", ") << "]\n";
  return absl::OkStatus();
}

// Prints `before`, then the text as it comes.
absl::Status PrintSample(const ModelFolder& folder, const Tokenizer& tokenizer,
                         const std::vector<int32_t>& prompt, std::string before,
                         SamplingOptions options, StopTexts stops = StopTexts()) {
  options.has_ended = [&] { return stops.is_reached(); };
  options.first_unused_token = tokenizer.size();
  if (tokenizer.end_of_text()) options.end_tokens.push_back(*tokenizer.end_of_text());
  PrintableText text;
  bool starts_text = before.empty();
  WEFT_RETURN_IF_ERROR(Sample(folder, prompt, options, [&](int32_t token) {
    const std::string_view piece =
        std::exchange(starts_text, false) ? tokenizer.DecodeFirst(token) : tokenizer.Decode(token);
    std::cout << text.Add(absl::StrCat(std::exchange(before, ""), stops.Add(piece))) << std::flush;
  }));
  std::cout << text.Add(before + stops.Finish()) << text.Finish() << '\n';
  return absl::OkStatus();
}

absl::Status ContinueText(const ModelFolder& folder, const Tokenizer& tokenizer,
                          const std::string& prompt, const SamplingOptions& options) {
  std::vector<int32_t> ids;
  Encoder encoder(tokenizer);
  WEFT_RETURN_IF_ERROR(WithContext(encoder.Append(prompt, ids), "--prompt"));
  tokenizer.AddPrefix(ids);
  // The model needs one token to start from. For an empty prompt use end-of-text, or else a
  // newline.
  if (ids.empty() && tokenizer.end_of_text()) ids = {*tokenizer.end_of_text()};
  if (ids.empty()) WEFT_RETURN_IF_ERROR(encoder.Append("\n", ids));
  return PrintSample(folder, tokenizer, ids, prompt, options);
}

absl::Status Answer(const ModelFolder& folder, const Tokenizer& tokenizer,
                    const std::optional<std::string>& system, const std::string& prompt,
                    SamplingOptions options) {
  // An adapter may have been trained with a template of its own.
  const bool is_newer = !options.adapter.empty() && ChatTemplate::Open(options.adapter).ok();
  WEFT_ASSIGN_OR_RETURN(const ChatTemplate chat,
                        ChatTemplate::Open(is_newer ? options.adapter : folder.path()));
  Json::Array messages;
  if (system) messages.emplace_back(Json::Object{{"role", "system"}, {"content", *system}});
  messages.emplace_back(Json::Object{{"role", "user"}, {"content", prompt}});
  const absl::StatusOr<std::string> text = chat.Render(messages, {{"add_generation_prompt", true}});
  WEFT_RETURN_IF_ERROR(WithContext(text.status(), "--chat"));
  WEFT_ASSIGN_OR_RETURN(const std::vector<int32_t> ids, Encoder(tokenizer).Encode(*text));
  std::vector<std::string> texts;
  for (const std::string& stop : chat.stops()) {
    if (const auto token = tokenizer.FindAdded(stop)) {
      options.end_tokens.push_back(*token);
    } else {
      texts.push_back(stop);
    }
  }
  return PrintSample(folder, tokenizer, ids, "", options, StopTexts(std::move(texts)));
}

}  // namespace

absl::Status SampleCommand(Arguments& arguments) {
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> prompt, arguments.TakeText("prompt"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> ids, arguments.TakeText("ids"));
  WEFT_ASSIGN_OR_RETURN(std::optional<std::string> model, arguments.TakeText("model"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> adapter, arguments.TakeText("adapter"));
  WEFT_ASSIGN_OR_RETURN(const std::optional<std::string> system, arguments.TakeText("system"));
  const bool chat = arguments.TakeSwitch("chat");
  SamplingOptions options;
  int64_t seed = 0;
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("max_tokens", options.max_tokens));
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("temperature", options.temperature));
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("top_k", options.top_k));
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("top_p", options.top_p));
  if (options.top_p > 1)
    return InvalidArgument("--top_p=", options.top_p, ": expected a probability, from 0 to 1");
  WEFT_RETURN_IF_ERROR(arguments.TakeNumber("seed", seed));
  WEFT_ASSIGN_OR_RETURN(options.device, TakeDevice(arguments));
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  options.seed = seed;
  const bool takes_adapters_base = adapter && !model;
  if (adapter) {
    options.adapter = ResolvePath(*adapter);
    WEFT_ASSIGN_OR_RETURN(const AdapterConfig config, AdapterConfig::In(options.adapter));
    if (takes_adapters_base && !config.base.empty())
      model = absl::StrCat(config.base, config.revision.empty() ? "" : "@", config.revision);
  }
  if (!model) return InvalidArgument("name a model folder with --model=DIR");
  if (prompt && ids) return InvalidArgument("give --prompt or --ids, not both");
  if (chat && !prompt) return InvalidArgument("--chat needs the user's message as --prompt");
  if (system && !chat) return InvalidArgument("--system needs --chat");
  absl::StatusOr<ModelFolder> opened = OpenModel(*model, ModelParts::kAll);
  if (!opened.ok() && takes_adapters_base)
    return WithContext(opened.status(), "the adapter's base, which --model would replace");
  WEFT_ASSIGN_OR_RETURN(const ModelFolder folder, std::move(opened));
  WEFT_ASSIGN_OR_RETURN(options.end_tokens, StopTokensOf(folder, options.adapter));
  if (ids) return ContinueIds(folder, *ids, options);
  WEFT_RETURN_IF_ERROR(folder.CheckTakesText());
  WEFT_ASSIGN_OR_RETURN(const Tokenizer tokenizer, folder.has_tokenizer()
                                                       ? Tokenizer::Open(folder.path())
                                                       : Tokenizer::Bytes());
  return chat ? Answer(folder, tokenizer, system, *prompt, options)
              : ContinueText(folder, tokenizer, prompt.value_or(""), options);
}

absl::Status DownloadCommand(Arguments& arguments) {
  const ModelParts wanted =
      arguments.TakeSwitch("no_weights") ? ModelParts::kAllButWeights : ModelParts::kAll;
  WEFT_ASSIGN_OR_RETURN(const std::string name, arguments.TakeFile("a model"));
  WEFT_RETURN_IF_ERROR(arguments.Finish());
  WEFT_ASSIGN_OR_RETURN(const ModelFolder model, OpenModel(name, wanted));
  std::cout << model.path() << '\n';
  return absl::OkStatus();
}

}  // namespace weft::trainer
