// The header of NumPy's .npy format, versions 1 to 3.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace weft::trainer {

inline constexpr std::string_view kNpyMagic = "\x93NUMPY";

struct NpyHeader {
  std::string type;  // As NumPy writes it, such as "<u2".
  std::vector<int64_t> shape;
  bool is_fortran_order = false;
  int64_t size = 0;  // In bytes. The array follows.
};

// `file` starts with kNpyMagic.
absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view file);

}  // namespace weft::trainer
