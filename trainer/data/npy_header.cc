#include "trainer/data/npy_header.h"

#include <cstring>

#include "absl/strings/str_replace.h"
#include "autograd/base/status.h"
#include "trainer/io/json.h"

namespace weft::trainer {
namespace {

// The header is a Python literal, which a few replacements turn into JSON:
//   {'descr': '<u2', 'fortran_order': False, 'shape': (3,), }
absl::StatusOr<Json> ParseNpyLiteral(std::string_view literal) {
  const std::string json = absl::StrReplaceAll(
      literal,
      {{"'", "\""}, {"(", "["}, {")", "]"}, {"False", "false"}, {"True", "true"}, {" ", ""}});
  return ParseJson(absl::StrReplaceAll(json, {{",]", "]"}, {",}", "}"}}));
}

}  // namespace

absl::StatusOr<NpyHeader> ParseNpyHeader(std::string_view file) {
  constexpr size_t kLengthOffset = 8;
  constexpr uint32_t kMaxLength = 1 << 16;
  if (file.size() < kLengthOffset + sizeof(uint32_t))
    return InvalidArgument("is cut off in its NumPy header");
  const int version = static_cast<uint8_t>(file[kNpyMagic.size()]);
  if (version < 1 || version > 3)
    return InvalidArgument("has version ", version, " of NumPy's format; 1 to 3 can be read");
  const size_t length_bytes = version == 1 ? 2 : 4;
  uint32_t length = 0;
  std::memcpy(&length, file.data() + kLengthOffset, length_bytes);
  if (length > kMaxLength) return InvalidArgument("has a NumPy header of over 64 KiB");
  const std::string_view literal = file.substr(kLengthOffset + length_bytes, length);
  if (literal.size() < length) return InvalidArgument("is cut off in its NumPy header");

  const Json fields = ParseNpyLiteral(literal).value_or(Json());
  const Json& type = FieldOf(fields, "descr");  // A list, for an array of records.
  NpyHeader header = {.type = type.string() != nullptr ? *type.string() : type.Brief(),
                      .is_fortran_order = FlagField(fields, "fortran_order"),
                      .size = literal.data() + length - file.data()};
  bool is_valid = !type.is_null() && FieldOf(fields, "fortran_order").boolean().has_value() &&
                  FieldOf(fields, "shape").array() != nullptr;
  for (const Json& size : ListField(fields, "shape")) {
    header.shape.push_back(size.integer().value_or(-1));
    is_valid = is_valid && header.shape.back() >= 0;
  }
  if (!is_valid) return InvalidArgument("has a corrupt NumPy header");
  return header;
}

}  // namespace weft::trainer
