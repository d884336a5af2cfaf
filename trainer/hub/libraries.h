// libcurl and OpenSSL's hashes, loaded only for a download. Linking them would slow the start of
// every command, and a machine that never downloads would need them.
#pragma once

#include <curl/curl.h>

#include <cstddef>

#include "absl/status/statusor.h"

namespace weft::hub {

struct CurlLibrary {
  decltype(&curl_easy_cleanup) cleanup;
  decltype(&curl_easy_getinfo) get_info;
  decltype(&curl_easy_init) init;
  decltype(&curl_easy_perform) perform;
  decltype(&curl_easy_reset) reset;
  decltype(&curl_easy_setopt) set_option;
  decltype(&curl_easy_strerror) error_string;
  decltype(&curl_slist_append) append_to_list;
  decltype(&curl_slist_free_all) free_list;
};

// The EVP digest functions, which are the same in every OpenSSL since 1.1.
struct CryptoLibrary {
  struct Algorithm;
  struct Context;

  const Algorithm* (*sha1)();
  const Algorithm* (*sha256)();
  Context* (*new_context)();
  void (*free_context)(Context*);
  int (*start)(Context*, const Algorithm*, void* engine);
  int (*update)(Context*, const void* bytes, size_t size);
  int (*finish)(Context*, unsigned char* digest, unsigned int* size);
};

// Thread-safe. A library stays loaded.
const absl::StatusOr<CurlLibrary>& LoadCurl();
const absl::StatusOr<CryptoLibrary>& LoadCrypto();

}  // namespace weft::hub
