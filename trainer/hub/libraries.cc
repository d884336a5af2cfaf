#include "trainer/hub/libraries.h"

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "runtime/shared_library.h"

namespace weft::hub {
namespace {

// Not kUnavailable, which the client would retry.
absl::Status CheckLoaded(const SharedLibrary& library) {
  if (library.status().ok()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      absl::StrCat(library.status().message(),
                   "; downloading needs it, so install it, or fetch the model with `hf download`"));
}

absl::StatusOr<CurlLibrary> OpenCurl() {
  SharedLibrary library("libcurl", {"libcurl.so.4", "libcurl-gnutls.so.4"});
  CurlLibrary curl = {};
  decltype(&curl_global_init) global_init = nullptr;
  library.Find("curl_global_init", global_init);
  library.Find("curl_easy_cleanup", curl.cleanup);
  library.Find("curl_easy_getinfo", curl.get_info);
  library.Find("curl_easy_init", curl.init);
  library.Find("curl_easy_perform", curl.perform);
  library.Find("curl_easy_reset", curl.reset);
  library.Find("curl_easy_setopt", curl.set_option);
  library.Find("curl_easy_strerror", curl.error_string);
  library.Find("curl_slist_append", curl.append_to_list);
  library.Find("curl_slist_free_all", curl.free_list);
  WEFT_RETURN_IF_ERROR(CheckLoaded(library));
  if (global_init == nullptr || global_init(CURL_GLOBAL_DEFAULT) != CURLE_OK) {
    return absl::InternalError("libcurl cannot start");
  }
  return curl;
}

absl::StatusOr<CryptoLibrary> OpenCrypto() {
  SharedLibrary library("OpenSSL's libcrypto",
                        {"libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so"});
  CryptoLibrary crypto = {};
  library.Find("EVP_sha1", crypto.sha1);
  library.Find("EVP_sha256", crypto.sha256);
  library.Find("EVP_MD_CTX_new", crypto.new_context);
  library.Find("EVP_MD_CTX_free", crypto.free_context);
  library.Find("EVP_DigestInit_ex", crypto.start);
  library.Find("EVP_DigestUpdate", crypto.update);
  library.Find("EVP_DigestFinal_ex", crypto.finish);
  WEFT_RETURN_IF_ERROR(CheckLoaded(library));
  return crypto;
}

}  // namespace

const absl::StatusOr<CurlLibrary>& LoadCurl() {
  static const auto* const kLibrary = new absl::StatusOr<CurlLibrary>(OpenCurl());
  return *kLibrary;
}

const absl::StatusOr<CryptoLibrary>& LoadCrypto() {
  static const auto* const kLibrary = new absl::StatusOr<CryptoLibrary>(OpenCrypto());
  return *kLibrary;
}

}  // namespace weft::hub
