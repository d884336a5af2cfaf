#pragma once

#include "absl/time/time.h"
#include "trainer/hub/http.h"

namespace weft::hub {

// How long the server asks us to wait before the next request, by its RateLimit header or else its
// Retry-After. Zero if it does not say.
absl::Duration RequestedDelay(const HttpResponse& response);

}  // namespace weft::hub
