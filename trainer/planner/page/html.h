// Pieces of HTML. A std::string is text, which is escaped on its way in; only Html is markup.
#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/types/span.h"

namespace weft::trainer {

class Html {
 public:
  using Attributes = std::vector<std::pair<std::string_view, std::string>>;

  Html() = default;
  // NOLINTBEGIN(google-explicit-constructor): text converts, as in Element("p", {}, "text").
  Html(const std::string& text);
  Html(const char* text) : Html(std::string(text)) {}
  // NOLINTEND(google-explicit-constructor)

  static Html Element(std::string_view tag, const Attributes& attributes, const Html& content = {});
  // For markup that the program itself holds.
  static Html Trusted(std::string markup);

  Html& operator+=(const Html& more) {
    markup_ += more.markup_;
    return *this;
  }
  friend Html operator+(Html a, const Html& b) { return std::move(a += b); }

  const std::string& markup() const { return markup_; }

 private:
  std::string markup_;
};

Html Div(std::string css_class, const Html& content);

// Each entry is a class that gives a colour, and its label.
Html Legend(absl::Span<const std::pair<std::string, std::string>> entries);

// A heading that starts with '#' makes its column one of numbers.
Html Table(absl::Span<const std::string> headings, absl::Span<const std::vector<Html>> rows);

}  // namespace weft::trainer
