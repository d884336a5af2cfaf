// Making and showing URLs.
#pragma once

#include <string>
#include <string_view>

namespace weft::trainer::hub {

// Percent-encodes all but the unreserved characters and those in `kept`.
std::string PercentEncoded(std::string_view text, std::string_view kept = "");

// The URL up to its path: the scheme, any user and password, the host and the port.
std::string_view AuthorityOf(std::string_view url);

// The scheme, host and port alone.
std::string OriginOf(std::string_view url);

// For messages. Hides the user and password, and drops the query, which may be a signature. It
// does so for a malformed URL too, such as one whose password has a slash that is not encoded.
std::string WithoutSecrets(std::string_view url);

}  // namespace weft::trainer::hub
