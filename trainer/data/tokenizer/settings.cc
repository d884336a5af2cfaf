#include "trainer/data/tokenizer/settings.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/io/path.h"

namespace weft::trainer {

absl::StatusOr<Json> ReadOptionalObject(const std::string& folder, std::string_view name) {
  const std::string path = JoinPath(folder, name);
  return PathExists(path) ? ReadJsonObject(path) : Json(Json::Object());
}

// Which file and which spelling wins is as in `transformers` 5.
absl::StatusOr<Json> ReadTokenizerSettings(const std::string& folder) {
  constexpr std::string_view kExtra = "extra_special_tokens";
  const auto take_older_spelling = [&](Json& json) {
    const Json* older = json.Find("additional_special_tokens");
    if (older != nullptr && json.Find(kExtra) == nullptr) json.Set(kExtra, *older);
  };
  WEFT_ASSIGN_OR_RETURN(Json settings, ReadOptionalObject(folder, "tokenizer_config.json"));
  take_older_spelling(settings);
  // This field marks a folder whose older files no longer count.
  if (settings.Find("added_tokens_decoder") != nullptr) return settings;

  WEFT_ASSIGN_OR_RETURN(const Json older, ReadOptionalObject(folder, "special_tokens_map.json"));
  for (const auto& [name, token] : *older.object()) {
    if (name != kExtra || token.array() == nullptr) {
      settings.Set(name, token);
      continue;
    }
    Json::Array both = ListField(settings, kExtra);
    both.insert(both.end(), token.array()->begin(), token.array()->end());
    settings.Set(kExtra, std::move(both));
  }
  take_older_spelling(settings);

  WEFT_ASSIGN_OR_RETURN(const Json added, ReadOptionalObject(folder, "added_tokens.json"));
  const Json::Object named = NamedTokens(settings);
  Json::Object by_id;
  for (const auto& [text, id] : *added.object()) {
    if (!id.integer()) {
      return InvalidArgument(JoinPath(folder, "added_tokens.json"), ": ", Json(text).Brief(),
                             ": expected an id, found ", id.Brief());
    }
    const bool is_special = std::ranges::any_of(
        named, [&](const auto& setting) { return ContentOfToken(setting.second) == text; });
    by_id.emplace_back(absl::StrCat(*id.integer()),
                       Json::Object{{"content", text}, {"normalized", !is_special}});
  }
  settings.Set("added_tokens_decoder", std::move(by_id));
  return settings;
}

Json::Object NamedTokens(const Json& settings) {
  constexpr auto kUsual = std::to_array<std::string_view>(
      {"bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"});
  Json::Object tokens;
  const auto add = [&](std::string_view name, const Json& token) {
    if (!ContentOfToken(token).empty()) tokens.emplace_back(name, token);
  };
  for (const std::string_view name : kUsual) add(name, FieldOf(settings, name));
  for (const auto& [name, token] : *settings.object()) {
    if (name.ends_with("_token") && std::ranges::count(kUsual, name) == 0) add(name, token);
  }
  for (const char* group : {"extra_special_tokens", "model_specific_special_tokens"}) {
    if (const Json::Object* own = FieldOf(settings, group).object()) {
      for (const auto& [name, token] : *own) add(name, token);
    }
  }
  return tokens;
}

std::string_view ContentOfToken(const Json& token) {
  return token.string() != nullptr ? *token.string() : TextField(token, "content");
}

}  // namespace weft::trainer
