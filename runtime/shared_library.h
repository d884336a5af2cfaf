// Loads a shared library when it is first needed, so that a program starts without it:
//
//   SharedLibrary library("libcurl", {"libcurl.so.4", "libcurl-gnutls.so.4"});
//   library.Find("curl_easy_init", curl.init);
//   WEFT_RETURN_IF_ERROR(library.status());
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace weft {

// Keeps the first error in loading the library or finding a symbol. It is never unloaded.
class SharedLibrary {
 public:
  // Loads the first of `files` that it can. `name` is the one that users know, for messages.
  // `scope` is RTLD_LOCAL or RTLD_GLOBAL.
  SharedLibrary(std::string_view name, std::initializer_list<std::string> files,
                int scope = RTLD_LOCAL) {
    for (const std::string& file : files) {
      file_ = file;
      handle_ = dlopen(file.c_str(), RTLD_NOW | scope);
      if (handle_ != nullptr) {
        status_ = absl::OkStatus();
        return;
      }
      status_.Update(absl::UnavailableError(absl::StrCat("cannot load ", name, ": ", dlerror())));
    }
  }

  // The program itself, with the libraries that it links and those that were loaded globally.
  static SharedLibrary ThisProcess() { return {}; }

  // After an error, this leaves `pointer` as it is.
  template <typename Pointer>
  void Find(const char* symbol, Pointer& pointer) {
    if (!status_.ok()) return;
    pointer = reinterpret_cast<Pointer>(dlsym(handle_, symbol));
    if (pointer == nullptr)
      status_ = absl::UnavailableError(absl::StrCat(file_, " lacks ", symbol));
  }

  const absl::Status& status() const { return status_; }
  void* handle() const { return handle_; }

 private:
  SharedLibrary() = default;

  std::string file_ = "this process";
  void* handle_ = RTLD_DEFAULT;
  absl::Status status_;
};

}  // namespace weft
