#include "trainer/hub/url.h"

#include <algorithm>
#include <cstdint>

#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"

namespace weft::trainer::hub {
namespace {

// With its "://". Zero if there is none.
size_t SchemeLength(std::string_view url) {
  const size_t letters = std::ranges::find_if_not(url, absl::ascii_isalnum) - url.begin();
  return url.substr(letters).starts_with("://") ? letters + 3 : 0;
}

}  // namespace

std::string PercentEncoded(std::string_view text, std::string_view kept) {
  std::string encoded;
  for (const char c : text) {
    const bool is_plain = absl::ascii_isalnum(c) || c == '-' || c == '.' || c == '_' || c == '~' ||
                          kept.find(c) != std::string_view::npos;
    encoded += is_plain ? std::string(1, c) : absl::StrFormat("%%%02X", static_cast<uint8_t>(c));
  }
  return encoded;
}

std::string_view AuthorityOf(std::string_view url) {
  return url.substr(0, url.find_first_of("/?#", SchemeLength(url)));
}

std::string OriginOf(std::string_view url) {
  std::string origin(AuthorityOf(url));
  const size_t start = SchemeLength(url);
  if (const size_t at = origin.rfind('@'); at != std::string::npos)
    origin.erase(start, at + 1 - start);
  return origin;
}

std::string WithoutSecrets(std::string_view url) {
  const size_t start = SchemeLength(url);
  const size_t at = url.rfind('@');
  const size_t query = url.find_first_of("?#");
  if (at == std::string_view::npos) return std::string(url.substr(0, query));
  // A query with an '@' cannot be told from a password with a '?', so all of that is hidden.
  const std::string_view host_and_path = query < at ? "" : url.substr(at, query - at);
  return absl::StrFormat("%s***%s", url.substr(0, start), host_and_path);
}

}  // namespace weft::trainer::hub
