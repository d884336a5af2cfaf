// What a model's folder says about its tokenizer besides tokenizer.json.
#pragma once

#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "trainer/io/json.h"

namespace weft::trainer {

// An empty object if the folder has no such file.
absl::StatusOr<Json> ReadOptionalObject(const std::string& folder, std::string_view name);

// tokenizer_config.json, with what older folders keep in special_tokens_map.json and
// added_tokens.json.
absl::StatusOr<Json> ReadTokenizerSettings(const std::string& folder);

// The settings that each name one special token, in the order in which `transformers` adds them:
// the usual ones such as eos_token, then a model's own such as image_token.
Json::Object NamedTokens(const Json& settings);

// Settings give a token as a string, or as an object with its `content`. Empty for anything else.
std::string_view ContentOfToken(const Json& token);

}  // namespace weft::trainer
