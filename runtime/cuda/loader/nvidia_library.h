// Finds NVIDIA's libraries, which on a PyTorch machine are installed only as Python wheels.
#pragma once

#include <string>
#include <string_view>

#include "runtime/shared_library.h"

namespace weft::runtime::cuda {

// Opens `file` from the system's folders or LD_LIBRARY_PATH, or else from `nvidia/*/lib` among the
// packages of the `python3` on PATH. `name` is the one that users know.
SharedLibrary OpenNvidiaLibrary(std::string_view name, const std::string& file);

}  // namespace weft::runtime::cuda
