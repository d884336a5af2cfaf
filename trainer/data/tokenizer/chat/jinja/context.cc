#include "trainer/data/tokenizer/chat/jinja/context.h"

#include <algorithm>

#include "absl/container/inlined_vector.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer::jinja {
namespace {

constexpr size_t kAllowancePerByte = 256;
// Offsets into a string then fit in 32 bits.
constexpr size_t kMaxAllowance = size_t{1} << 30;

// Calls `use` with each origin that overlaps `part`, with offsets that count from its start.
template <typename Use>
void ForEachOrigin(const Text& text, std::string_view part, const Use& use) {
  const auto begin = static_cast<uint32_t>(part.data() - text.bytes.data());
  const auto end = static_cast<uint32_t>(begin + part.size());
  for (const Origin& origin : text.origins) {
    const uint32_t from = std::max(origin.begin, begin);
    const uint32_t to = std::min(origin.end, end);
    if (from < to) use(Origin{from - begin, to - begin, origin.source});
  }
}

}  // namespace

Text Context::NewText(std::string_view bytes, std::span<const Origin> origins) {
  const std::span<char> kept = Keep<char>(bytes);
  const Text text = {{kept.data(), kept.size()}, Keep(origins)};
  return ok() ? text : Text();
}

List Context::NewList(Values items, bool is_tuple) {
  const Values kept = Keep(items);
  return {kept.data(), kept.size(), is_tuple};
}

Dict Context::NewDict(std::span<const Member> members) {
  const std::span<Member> kept = Keep(members);
  return {kept.data(), kept.size()};
}

Value Context::Import(const Json& json) {
  const auto view = [&](const std::string& text) {
    allowance_ = std::min(allowance_ + kAllowancePerByte * text.size(), kMaxAllowance);
    if (ValidUtf8Bytes(text) < text.size()) Fail("was given text that is not valid UTF-8");
    return ok() ? std::string_view(text) : "";
  };
  allowance_ = std::min(allowance_ + kAllowancePerByte * sizeof(Json), kMaxAllowance);
  if (json.string() != nullptr) {
    const std::string_view bytes = view(*json.string());
    return Text{bytes, {New(Origin{0, static_cast<uint32_t>(bytes.size()), &json}), 1}};
  }
  if (json.object() != nullptr) {
    absl::InlinedVector<Member, 4> members;
    for (const auto& [key, value] : *json.object())
      members.push_back({Text{view(key)}, Import(value)});
    return NewDict(members);
  }
  if (json.array() != nullptr) {
    std::vector<Value> items;
    for (const Json& item : *json.array()) items.push_back(Import(item));
    return NewList(items);
  }
  if (json.is_null()) return {None(), &json};
  if (json.boolean()) return {*json.boolean(), &json};
  return json.is_float() ? Value(*json.number(), &json) : Value(*json.integer(), &json);
}

Text Context::Slice(const Text& text, std::string_view part) {
  absl::InlinedVector<Origin, 4> origins;
  if (!Spend(text.origins.size())) return {};
  ForEachOrigin(text, part, [&](const Origin& origin) { origins.push_back(origin); });
  return {part, Keep<Origin>(origins), text.is_markup};
}

Value Context::Cannot(std::string_view action, const Value& value) {
  const Undefined* undefined = value.As<Undefined>();
  if (undefined != nullptr && !undefined->name.empty()) {
    return Fail(Json(undefined->name).Brief(), " is undefined");
  }
  return Fail("cannot ", action, " ", value.TypeName());
}

Text Context::TextOf(const Value& value) {
  if (value.Is<Text>()) return *value.As<Text>();
  Cannot("take as a string", value);
  return {};
}

int64_t Context::IntegerOf(const Value& value) {
  if (!value.integer()) Cannot("take as an integer", value);
  return value.integer().value_or(0);
}

Dict Context::DictOf(const Value& value) {
  if (value.Is<Dict>()) return *value.As<Dict>();
  Cannot("take as a dict", value);
  return {};
}

void TextBuilder::Append(std::string_view bytes) {
  if (context_.Spend(bytes.size() + 1)) bytes_ += bytes;
}

void TextBuilder::Append(std::string_view bytes, const Json* source) {
  const size_t begin = size();
  Append(bytes);
  if (source != nullptr) AddOrigin(begin, size(), source);
}

void TextBuilder::Append(const Text& text, std::string_view part) {
  const size_t begin = size();
  Append(part);
  if (!context_.Spend(text.origins.size())) return;
  ForEachOrigin(text, part, [&](const Origin& origin) {
    AddOrigin(begin + origin.begin, begin + origin.end, origin.source);
  });
}

void TextBuilder::Substitute(const Text& text, std::string_view part,
                             std::string_view replacement) {
  const size_t begin = size();
  Append(replacement);
  if (!context_.Spend(text.origins.size())) return;
  ForEachOrigin(text, part, [&](const Origin& origin) { AddOrigin(begin, size(), origin.source); });
}

void TextBuilder::AddOrigin(size_t begin, size_t end, const Json* source) {
  if (begin == end) return;
  if (!origins_.empty() && origins_.back().source == source && origins_.back().end == begin) {
    origins_.back().end = static_cast<uint32_t>(end);
  } else if (context_.Spend(sizeof(Origin))) {
    origins_.push_back({static_cast<uint32_t>(begin), static_cast<uint32_t>(end), source});
  }
}

std::string_view PopCharacter(std::string_view& text) {
  const std::string_view whole = text;
  PopFront(text);
  return whole.substr(0, whole.size() - text.size());
}

int64_t CountCharacters(std::string_view text) {
  return std::ssize(text) - std::ranges::count_if(text, ContinuesUtf8);
}

}  // namespace weft::trainer::jinja
