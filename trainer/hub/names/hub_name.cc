#include "trainer/hub/names/hub_name.h"

#include <algorithm>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_split.h"

namespace weft::trainer {
namespace {

bool IsWordCharacter(char c) { return absl::ascii_isalnum(c) || c == '_'; }

// The hub's own rule. "--" stands for the slash in the names of the cache's folders.
bool IsOwnerOrModel(std::string_view part) {
  return !part.empty() && part.size() <= 96 && IsWordCharacter(part.front()) &&
         IsWordCharacter(part.back()) && !absl::StrContains(part, "--") &&
         !absl::StrContains(part, "..") && std::ranges::all_of(part, [](char c) {
           return IsWordCharacter(c) || c == '-' || c == '.';
         });
}

}  // namespace

std::optional<HubName> ParseHubName(std::string_view text) {
  const size_t at = text.find('@');
  HubName name = {std::string(text.substr(0, at))};
  if (at != std::string_view::npos) name.revision = text.substr(at + 1);
  const std::vector<std::string_view> parts = absl::StrSplit(name.repository, '/');
  if (parts.size() > 2 || !std::ranges::all_of(parts, IsOwnerOrModel) ||
      !IsSafeRelativePath(name.revision)) {
    return std::nullopt;
  }
  return name;
}

bool IsSafeRelativePath(std::string_view path) {
  if (std::ranges::any_of(path, [](char c) { return absl::ascii_iscntrl(c) || c == '\\'; })) {
    return false;
  }
  const std::vector<std::string_view> parts = absl::StrSplit(path, '/');
  return std::ranges::none_of(
      parts, [](std::string_view part) { return part.empty() || part == "." || part == ".."; });
}

bool IsHexadecimal(std::string_view text, size_t digits) {
  return text.size() == digits &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

}  // namespace weft::trainer
