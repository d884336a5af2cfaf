// Loads a shared library when it is first needed, so that a program starts without it:
//
//   struct Zlib {
//     SharedLibrary library{"zlib", {"libz.so.1", "libz.so"}};
//     decltype(&inflate) decompress = library.Find("inflate");
//   };
//
// Check `library.status()` before calling any of the functions.
#pragma once

#include <dlfcn.h>

#include <initializer_list>
#include <string>
#include <string_view>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace weft::runtime {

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

  // Converts to a pointer of any type.
  struct Symbol {
    template <typename T>
    operator T*() const {  // NOLINT(google-explicit-constructor): the variable names the type.
      return reinterpret_cast<T*>(address);
    }

    void* address;
  };

  // Null if this or anything before it has failed.
  Symbol Find(const char* symbol) {
    void* const address = status_.ok() ? dlsym(handle_, symbol) : nullptr;
    if (address == nullptr)
      status_.Update(absl::UnavailableError(absl::StrCat(file_, " lacks ", symbol)));
    return {address};
  }

  const absl::Status& status() const { return status_; }
  void* handle() const { return handle_; }

 private:
  SharedLibrary() = default;

  std::string file_ = "this process";
  void* handle_ = RTLD_DEFAULT;
  absl::Status status_;
};

}  // namespace weft::runtime
