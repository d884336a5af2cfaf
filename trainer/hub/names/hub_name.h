// Names on the Hugging Face hub. They become parts of paths, so all of them are checked.
#pragma once

#include <optional>
#include <string>
#include <string_view>

namespace weft::trainer {

struct HubName {
  std::string repository;         // "gpt2" or "org/name"
  std::string revision = "main";  // A branch, a tag or a commit.
};

// "NAME" or "NAME@REVISION". Nothing for what can only be a path, such as "./gpt2" or "a/b/c".
std::optional<HubName> ParseHubName(std::string_view text);

// Whether `path`, joined to a folder, stays within it.
bool IsSafeRelativePath(std::string_view path);

bool IsHexadecimal(std::string_view text, size_t digits);
inline bool IsCommit(std::string_view text) { return IsHexadecimal(text, 40); }

}  // namespace weft::trainer
