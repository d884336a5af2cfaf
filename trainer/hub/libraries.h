// libcurl and OpenSSL's hashes, loaded only for a download. Linking them would slow the start of
// every command, and a machine that never downloads would need them.
#pragma once

#include <curl/curl.h>

#include <cstddef>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "runtime/shared_library.h"

namespace weft::trainer::hub {

struct CurlLibrary {
  runtime::SharedLibrary library{"libcurl", {"libcurl.so.4", "libcurl-gnutls.so.4"}};
  decltype(&curl_global_init) global_init = library.Find("curl_global_init");
  decltype(&curl_easy_cleanup) cleanup = library.Find("curl_easy_cleanup");
  decltype(&curl_easy_getinfo) get_info = library.Find("curl_easy_getinfo");
  decltype(&curl_easy_init) init = library.Find("curl_easy_init");
  decltype(&curl_easy_perform) perform = library.Find("curl_easy_perform");
  decltype(&curl_easy_reset) reset = library.Find("curl_easy_reset");
  decltype(&curl_easy_setopt) set_option = library.Find("curl_easy_setopt");
  decltype(&curl_easy_strerror) error_string = library.Find("curl_easy_strerror");
  decltype(&curl_slist_append) append_to_list = library.Find("curl_slist_append");
  decltype(&curl_slist_free_all) free_list = library.Find("curl_slist_free_all");
};

// The EVP digest functions, which are the same in every OpenSSL since 1.1.
struct CryptoLibrary {
  struct Algorithm;
  struct Context;

  runtime::SharedLibrary library{"OpenSSL's libcrypto",
                                 {"libcrypto.so.3", "libcrypto.so.1.1", "libcrypto.so"}};
  const Algorithm* (*sha1)() = library.Find("EVP_sha1");
  const Algorithm* (*sha256)() = library.Find("EVP_sha256");
  Context* (*new_context)() = library.Find("EVP_MD_CTX_new");
  void (*free_context)(Context*) = library.Find("EVP_MD_CTX_free");
  int (*start)(Context*, const Algorithm*, void* engine) = library.Find("EVP_DigestInit_ex");
  int (*update)(Context*, const void* bytes, size_t size) = library.Find("EVP_DigestUpdate");
  int (*finish)(Context*, unsigned char* digest,
                unsigned int* size) = library.Find("EVP_DigestFinal_ex");
};

// Thread-safe. The library stays loaded. The error is not kUnavailable, which the client would
// retry.
template <typename Library>
absl::StatusOr<Library> LoadForDownload() {
  static const auto* const kLoaded = new Library();
  if (kLoaded->library.status().ok()) return *kLoaded;
  return absl::FailedPreconditionError(
      absl::StrCat(kLoaded->library.status().message(),
                   "; downloading needs it, so install it, or fetch the model with `hf download`"));
}

}  // namespace weft::trainer::hub
