#pragma once

#include <string>
#include <string_view>

namespace weft::trainer {

// Makes bytes safe to show: whatever is not UTF-8, or would steer a terminal, becomes U+FFFD.
class PrintableText {
 public:
  // What can be shown so far. The start of a character is held back until it is whole.
  std::string Add(std::string_view bytes);
  std::string Finish();

 private:
  std::string pending_;
};

// The same for a whole text.
std::string Printable(std::string_view bytes);

}  // namespace weft::trainer
