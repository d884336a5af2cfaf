// Libraries that are loaded when they are first needed, so that a program starts without them.
#pragma once

#include <dlfcn.h>

#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace weft {

// Keeps the first error in loading or searching. The library stays loaded for good.
class SharedLibrary {
 public:
  // `name` is the one that users know. `scope` is RTLD_LOCAL or RTLD_GLOBAL.
  SharedLibrary(std::string_view name, std::string file, int scope = RTLD_LOCAL)
      : file_(std::move(file)), handle_(dlopen(file_.c_str(), RTLD_NOW | scope)) {
    if (handle_ == nullptr)
      status_ = absl::UnavailableError(absl::StrCat("cannot load ", name, ": ", dlerror()));
  }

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
  std::string file_;
  void* handle_;
  absl::Status status_;
};

}  // namespace weft
