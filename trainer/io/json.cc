#include "trainer/io/json.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <iterator>

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "nlohmann/json.hpp"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

constexpr size_t kMaxDepth = 64;

// An iterator whose place is visible from outside, so that any error can say where it arose.
struct Cursor {
  using iterator_category = std::input_iterator_tag;
  using value_type = char;
  using difference_type = std::ptrdiff_t;
  using pointer = const char*;
  using reference = const char&;

  const char** at;

  reference operator*() const { return **at; }
  Cursor& operator++() {
    ++*at;
    return *this;
  }
  bool operator==(const Cursor& other) const { return *at == *other.at; }
};

// Builds a Json from the parser's events. The parser fixes the names of the methods.
class JsonBuilder {
 public:
  explicit JsonBuilder(int64_t max_values) : max_values_(max_values) {}

  bool null() { return Add(Json()); }
  bool boolean(bool value) { return Add(value); }
  bool number_integer(int64_t value) { return Add(value); }
  bool number_unsigned(uint64_t value) {
    return std::in_range<int64_t>(value) ? Add(value) : Add(static_cast<double>(value));
  }
  bool number_float(double value, const std::string& /*text*/) { return Add(value); }
  bool string(std::string& value) { return Add(std::move(value)); }
  bool binary(nlohmann::json::binary_t& /*value*/) { return Fail("binary data"); }

  bool start_array(size_t /*size*/) { return Open(); }
  bool end_array() { return Add(std::move(Close().items)); }
  bool start_object(size_t /*size*/) { return Open(); }
  bool key(std::string& key) {
    open_.back().members.emplace_back(std::move(key), Json());
    return true;
  }
  bool end_object() {
    std::vector<std::string_view> keys;
    for (const auto& [key, value] : open_.back().members) keys.emplace_back(key);
    std::ranges::sort(keys);
    if (const auto twice = std::ranges::adjacent_find(keys); twice != keys.end()) {
      return Fail(absl::StrCat("the object that ends here has ", Json(*twice).Brief(), " twice"));
    }
    return Add(std::move(Close().members));
  }

  bool parse_error(size_t /*byte*/, const std::string& /*token*/, const std::exception& error) {
    // "[id] parse error at ...: syntax error while parsing value - CAUSE; last read: '...'"
    std::string_view cause = error.what();
    cause = cause.substr(0, cause.find("; last read"));
    const size_t dash = cause.find(" - ");
    cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find(' ') + 1);
    return Fail(absl::StrCat("invalid JSON: ", cause.substr(0, 120)));
  }

  Json TakeResult() { return std::move(result_); }
  const std::string& error() const { return error_; }

 private:
  struct Container {
    Json::Array items;
    Json::Object members;  // In an object, a key always comes before a value.
  };

  bool Open() {
    if (open_.size() == kMaxDepth) return Fail(absl::StrCat("nested over ", kMaxDepth, " deep"));
    open_.emplace_back();
    return true;
  }

  Container Close() {
    Container container = std::move(open_.back());
    open_.pop_back();
    return container;
  }

  bool Add(Json value) {
    if (++values_ > max_values_) return Fail(absl::StrCat("more than ", max_values_, " values"));
    if (open_.empty()) {
      result_ = std::move(value);
    } else if (open_.back().members.empty()) {
      open_.back().items.push_back(std::move(value));
    } else {
      open_.back().members.back().second = std::move(value);
    }
    return true;
  }

  bool Fail(std::string error) {
    error_ = std::move(error);
    return false;
  }

  std::vector<Container> open_;
  int64_t max_values_;
  int64_t values_ = 0;
  Json result_;
  std::string error_;
};

bool ContinuesCharacter(char byte) { return (static_cast<unsigned char>(byte) & 0xC0) == 0x80; }

std::string DumpScalar(const nlohmann::json& scalar) {
  return scalar.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

std::string DumpNumber(double value) {
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "Infinity" : "-Infinity";
  return DumpScalar(value);
}

}  // namespace

std::optional<bool> Json::boolean() const {
  const bool* value = std::get_if<bool>(&value_);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

std::optional<int64_t> Json::integer() const {
  if (const auto* value = std::get_if<int64_t>(&value_)) return *value;
  const auto* value = std::get_if<double>(&value_);
  if (value == nullptr || std::trunc(*value) != *value || std::abs(*value) > 0x1p53) return {};
  return static_cast<int64_t>(*value);
}

std::optional<double> Json::number() const {
  if (const auto* value = std::get_if<int64_t>(&value_)) return static_cast<double>(*value);
  const auto* value = std::get_if<double>(&value_);
  return value == nullptr ? std::nullopt : std::optional(*value);
}

const Json* Json::Find(std::string_view key) const {
  if (object() == nullptr) return nullptr;
  const auto found = std::ranges::find(*object(), key, &Object::value_type::first);
  return found == object()->end() ? nullptr : &found->second;
}

void Json::Set(std::string_view key, Json value) {
  Object& members = object() == nullptr ? value_.emplace<Object>() : std::get<Object>(value_);
  const auto found = std::ranges::find(members, key, &Object::value_type::first);
  if (found == members.end()) {
    members.emplace_back(key, std::move(value));
  } else {
    found->second = std::move(value);
  }
}

void Json::DumpTo(std::string& out, int indent, int depth) const {
  const auto new_line = [&](int level) {
    if (indent > 0) out.append("\n").append(static_cast<size_t>(indent) * level, ' ');
  };
  const auto dump_each = [&](const auto& entries, std::string_view brackets, const auto& dump) {
    out += brackets.front();
    for (const auto& entry : entries) {
      if (&entry != entries.data()) out += indent > 0 ? "," : ", ";
      new_line(depth + 1);
      dump(entry);
    }
    if (!entries.empty()) new_line(depth);
    out += brackets.back();
  };
  if (array() != nullptr) {
    dump_each(*array(), "[]", [&](const Json& item) { item.DumpTo(out, indent, depth + 1); });
  } else if (object() != nullptr) {
    dump_each(*object(), "{}", [&](const Object::value_type& member) {
      absl::StrAppend(&out, DumpScalar(member.first), ": ");
      member.second.DumpTo(out, indent, depth + 1);
    });
  } else if (string() != nullptr) {
    out += DumpScalar(*string());
  } else if (const auto* real = std::get_if<double>(&value_)) {
    out += DumpNumber(*real);
  } else if (const auto* whole = std::get_if<int64_t>(&value_)) {
    absl::StrAppend(&out, *whole);
  } else if (const auto* truth = std::get_if<bool>(&value_)) {
    out += *truth ? "true" : "false";
  } else {
    out += "null";
  }
}

std::string Json::Dump(int indent) const {
  std::string out;
  DumpTo(out, indent, 0);
  return out;
}

std::string Json::Brief() const {
  size_t size = 80;
  std::string text = Dump();
  if (text.size() <= size) return text;
  while (ContinuesCharacter(text[size])) --size;
  return text.substr(0, size) + "...";
}

absl::StatusOr<Json> ParseJson(std::string_view text, int64_t first_line, int64_t max_values) {
  const char* at = text.data();
  const char* end = at + text.size();
  JsonBuilder builder(max_values);
  if (nlohmann::json::sax_parse(Cursor{&at}, Cursor{&end}, &builder)) return builder.TakeResult();
  const std::string_view before = text.substr(0, std::max<ptrdiff_t>(at - text.data() - 1, 0));
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const std::string_view next = text.substr(before.size(), 12);
  return InvalidArgument("line ", first_line + std::ranges::count(before, '\n'), ", column ",
                         1 + line.size() - std::ranges::count_if(line, ContinuesCharacter), ": ",
                         builder.error(), ", at ", Json(next.substr(0, next.find('\n'))).Dump());
}

absl::StatusOr<Json> ReadJsonObject(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const std::string text, ReadText(path));
  if (absl::StripAsciiWhitespace(text).empty()) return InvalidArgument(path, ": is empty");
  absl::StatusOr<Json> json = ParseJson(text);
  WEFT_RETURN_IF_ERROR(WithContext(json.status(), path));
  if (json->object() == nullptr) {
    return InvalidArgument(path, ": expected a JSON object, found ", json->Brief());
  }
  return json;
}

}  // namespace weft::trainer
