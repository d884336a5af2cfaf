#include "trainer/hub/libraries.h"

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"

namespace weft::hub {
namespace {

// The error is not kUnavailable, which the client would retry.
template <typename Library>
absl::StatusOr<Library> OpenForDownload() {
  Library opened;
  if (opened.library.status().ok()) return opened;
  return absl::FailedPreconditionError(
      absl::StrCat(opened.library.status().message(),
                   "; downloading needs it, so install it, or fetch the model with `hf download`"));
}

absl::StatusOr<CurlLibrary> OpenCurl() {
  WEFT_ASSIGN_OR_RETURN(CurlLibrary curl, OpenForDownload<CurlLibrary>());
  if (curl.global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK)
    return absl::InternalError("libcurl cannot start");
  return curl;
}

}  // namespace

const absl::StatusOr<CurlLibrary>& LoadCurl() {
  static const auto* const kLibrary = new absl::StatusOr<CurlLibrary>(OpenCurl());
  return *kLibrary;
}

const absl::StatusOr<CryptoLibrary>& LoadCrypto() {
  static const auto* const kLibrary =
      new absl::StatusOr<CryptoLibrary>(OpenForDownload<CryptoLibrary>());
  return *kLibrary;
}

}  // namespace weft::hub
