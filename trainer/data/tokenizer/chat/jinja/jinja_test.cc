#include <string>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "autograd/testing/status_matchers.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "trainer/data/tokenizer/chat/jinja/interpreter.h"
#include "trainer/data/tokenizer/chat/jinja/parser.h"
#include "trainer/io/json.h"

namespace weft::trainer::jinja {
namespace {

absl::StatusOr<Rendering> RenderSource(std::string_view source,
                                       const Json& given = Json::Object()) {
  WEFT_ASSIGN_OR_RETURN(const Template statements, Parse(source));
  std::vector<Variable> variables;
  for (const auto& [name, value] : *given.object()) variables.push_back({name, &value});
  return Render(statements, {}, variables);
}

std::string Repeated(std::string_view text, int times) {
  std::string all;
  for (int i = 0; i < times; ++i) all += text;
  return all;
}

TEST(Jinja, RendersWhatJinja2Does) {
  ASSERT_OK_AND_ASSIGN(const Json recorded,
                       ReadJsonObject("trainer/data/tokenizer/chat/jinja/testdata/recorded.json"));
  ASSERT_GT(ListField(recorded, "cases").size(), 70);
  for (const Json& each : ListField(recorded, "cases")) {
    const std::string& source = *each.array()->at(0).string();
    const std::string* expected = each.array()->at(1).string();
    const absl::StatusOr<Rendering> ours = RenderSource(source, FieldOf(recorded, "variables"));
    EXPECT_EQ(ours.ok(), expected != nullptr) << source << "\n" << ours.status();
    if (ours.ok() && expected != nullptr) {
      EXPECT_EQ(ours->text, *expected) << source;
    }
  }
}

TEST(Jinja, KnowsWhereTextCameFrom) {
  const Json variables = Json::Object{{"a", " one|two \n"}, {"b", Json::Array{7, "x\"y"}}};
  ASSERT_OK_AND_ASSIGN(const Rendering rendering,
                       RenderSource("{% macro f(t) %}<{{ t }}>{% endmacro %}"
                                    "{{ f(('one' + a).split('|')[1]|trim|upper) }}{{ b|tojson }}"
                                    "{% generation %}two{% endgeneration %}",
                                    variables));
  EXPECT_EQ(rendering.text, R"(<TWO>[7, "x\"y"]two)");
  std::vector<std::pair<std::string, const Json*>> found;
  found.reserve(rendering.origins.size());
  for (const auto& [begin, end, source] : rendering.origins) {
    found.emplace_back(rendering.text.substr(begin, end - begin), source);
  }
  const Json::Array& b = ListField(variables, "b");
  using ::testing::Pair;
  EXPECT_THAT(found, ::testing::ElementsAre(Pair("TWO", variables.Find("a")), Pair("7", b.data()),
                                            Pair(R"(x\"y)", &b[1]), Pair("two", nullptr)));
}

TEST(Jinja, NamesWhatItRefuses) {
  const std::string grow =
      "{% set ns = namespace(a=[1]) %}{% for i in range(9999) %}{% set ns.a = ";
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"\n{{ 1|wordwrap }}", R"(line 2: the filter "wordwrap" is not supported)"},
      {"{{ 'a'.zfill(2) }}", "the method zfill of a string is not supported"},
      {"{% include 'a' %}", "{% include %} is not supported"},
      {"{{ 'a' + eos_token }}", R"("eos_token" is undefined)"},
      {"{{ raise_exception('Roles must alternate') }}", "Roles must alternate"},
      {"{% if true %}", "lacks an endif"},
      {"{{ 'a", "a tag is not closed"},
      {"{{ 2 ** 64 }}", "an integer is too large"},
      {Repeated("a", 1 << 21), "is over 1 MiB long"},
      {"{{ 1" + Repeated(" + 1", 2000) + " }}", "is not closed within 2048 words"},
      {Repeated("{% if true %}", 1000), "nested over 64 deep"},
      {"{{ " + Repeated("(", 1000) + " }}", "nested over 64 deep"},
      {"{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "nested over 512 deep"},
      {grow + "[ns.a] %}{% endfor %}{{ ns.a }}", "nested over 512 deep"},
      {grow + "ns.a + ns.a %}{% endfor %}", "does too much work"},
      {"{% set a = 'aaaa' %}" + Repeated("{% set a = a + a %}", 60), "does too much work"},
      {"{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% endfor %}{% endfor %}",
       "does too much work"},
  };
  for (const auto& [source, message] : cases) {
    EXPECT_THAT(RenderSource(source).status(), FailsWith(message)) << source.substr(0, 80);
  }
}

}  // namespace
}  // namespace weft::trainer::jinja
