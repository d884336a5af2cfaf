// What one rendering owns: its memory, its allowance of work, and its first error.
//
// A template comes with a model, so it may not take all the time, memory or stack there is. After
// an error, operations return at once with harmless values, and so need not be checked one by one.
#pragma once

#include <cstdint>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/status/status.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/chat/jinja/value.h"

namespace weft::trainer::jinja {

class Context {
 public:
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }

  template <typename... Parts>
  Value Fail(const Parts&... parts) {
    if (ok()) status_ = InvalidArgument(parts...);
    return {};
  }

  // Work is counted in bytes written or scanned. Returns ok().
  bool Spend(size_t bytes) {
    if (bytes > allowance_) Fail("does too much work");
    if (ok()) allowance_ -= bytes;
    return ok();
  }

  // Counts a step, and a level of recursion for as long as the result lives.
  auto Step() {
    Spend(kStepBytes);
    if (++depth_ > kMaxDepth) Fail("is nested over ", kMaxDepth, " deep as it runs");
    return absl::Cleanup([this] { --depth_; });
  }

  // The copy is empty after an error.
  template <typename T>
  std::span<T> Keep(std::span<const T> items) {
    if (items.empty() || !Spend(items.size_bytes())) return {};
    T* copy = static_cast<T*>(memory_.allocate(items.size_bytes(), alignof(T)));
    std::uninitialized_copy(items.begin(), items.end(), copy);
    return {copy, items.size()};
  }

  // Gives a valid pointer even after an error.
  template <typename T>
  T* New(const T& value) {
    Spend(sizeof(T));
    return std::construct_at(static_cast<T*>(memory_.allocate(sizeof(T), alignof(T))), value);
  }

  Text NewText(std::string_view bytes, std::span<const Origin> origins = {});
  List NewList(Values items, bool is_tuple = false);
  Dict NewDict(std::span<const Member> members);
  Generator NewGenerator(Values items) { return {New(NewList(items))}; }

  // A view of a variable, which must outlive the context. The allowance grows with its size.
  Value Import(const Json& json);

  // The part of `text` that `part`, which lies within its bytes, covers.
  Text Slice(const Text& text, std::string_view part);

  // These fail unless the value is of that type.
  Text TextOf(const Value& value);
  int64_t IntegerOf(const Value& value);
  Dict DictOf(const Value& value);

  // Fails, saying that `value` is undefined or else that it cannot be used to do `action`.
  Value Cannot(std::string_view action, const Value& value);

 private:
  static constexpr size_t kStepBytes = 8;
  static constexpr int kMaxDepth = 512;

  std::pmr::monotonic_buffer_resource memory_{size_t{1} << 14};
  absl::Status status_;
  size_t allowance_ = size_t{64} << 20;
  int depth_ = 0;
};

// Joins strings, and keeps their origins.
class TextBuilder {
 public:
  explicit TextBuilder(Context& context) : context_(context) {}

  void Append(std::string_view bytes);
  void Append(std::string_view bytes, const Json* source);
  void Append(const Text& text) { Append(text, text.bytes); }
  // `part` lies within the bytes of `text`.
  void Append(const Text& text, std::string_view part);
  // Appends `replacement`, which takes over the origins of `part`.
  void Substitute(const Text& text, std::string_view part, std::string_view replacement);
  // Notes that all from `begin` on was printed by a `generation` block.
  void MarkGenerated(size_t begin) { AddOrigin(begin, size(), nullptr); }

  size_t size() const { return bytes_.size(); }
  Text Build() { return context_.NewText(bytes_, origins_); }
  std::string TakeBytes() { return std::move(bytes_); }
  std::vector<Origin> TakeOrigins() { return std::move(origins_); }

 private:
  void AddOrigin(size_t begin, size_t end, const Json* source);

  Context& context_;
  std::string bytes_;
  std::vector<Origin> origins_;
};

// Removes the first character of `text`, which is not empty, and returns its bytes.
std::string_view PopCharacter(std::string_view& text);

int64_t CountCharacters(std::string_view text);

}  // namespace weft::trainer::jinja
