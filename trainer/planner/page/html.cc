#include "trainer/planner/page/html.h"

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/strip.h"

namespace weft::trainer {

Html::Html(const std::string& text)
    : markup_(absl::StrReplaceAll(
          text, {{"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"\"", "&quot;"}, {"'", "&#39;"}})) {
}

Html Html::Element(std::string_view tag, const Attributes& attributes, const Html& content) {
  std::string markup = absl::StrCat("<", tag);
  for (const auto& [name, value] : attributes)
    absl::StrAppend(&markup, " ", name, "=\"", Html(value).markup(), "\"");
  absl::StrAppend(&markup, ">", content.markup(), "</", tag, ">");
  return Trusted(std::move(markup));
}

Html Html::Trusted(std::string markup) {
  Html html;
  html.markup_ = std::move(markup);
  return html;
}

Html Div(std::string css_class, const Html& content) {
  return Html::Element("div", {{"class", std::move(css_class)}}, content) + "\n";
}

Html Legend(absl::Span<const std::pair<std::string, std::string>> entries) {
  Html legend;
  for (const auto& [css_class, label] : entries)
    legend += Html::Element("span", {{"class", css_class}}, label);
  return Div("legend", legend);
}

Html Table(absl::Span<const std::string> headings, absl::Span<const std::vector<Html>> rows) {
  const auto row_of = [&](std::string_view tag, absl::Span<const Html> cells) {
    Html row;
    for (size_t column = 0; column < cells.size(); ++column) {
      Html::Attributes attributes;
      if (headings[column].starts_with('#')) attributes = {{"class", "number"}};
      row += Html::Element(tag, attributes, cells[column]);
    }
    return Html::Element("tr", {}, row) + "\n";
  };
  std::vector<Html> titles;
  for (const std::string& heading : headings)
    titles.emplace_back(std::string(absl::StripPrefix(heading, "#")));
  Html table = row_of("th", titles);
  for (const std::vector<Html>& row : rows) table += row_of("td", row);
  return Div("table", Html::Element("table", {}, table));
}

}  // namespace weft::trainer
