// Values nested in lists and maps: how a stage takes its inputs and gives its outputs.
#pragma once

#include <concepts>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"

namespace weft {

enum class NestKind : uint8_t { kAbsent, kLeaf, kList, kMap };

template <typename T>
class Nest {
 public:
  // Absent: something that is not a tensor, or a gradient that does not exist.
  Nest() = default;

  template <typename U>
    requires(!std::same_as<U, Nest> && std::convertible_to<U, T>)
  Nest(U leaf)  // NOLINT(google-explicit-constructor): so that List({"x", "y"}) reads well.
      : kind_(NestKind::kLeaf), leaf_(std::move(leaf)) {}

  static Nest List(std::vector<Nest> items) {
    Nest list;
    list.kind_ = NestKind::kList;
    list.items_ = std::move(items);
    return list;
  }

  static Nest Map(std::map<std::string, Nest> entries) {
    Nest map;
    map.kind_ = NestKind::kMap;
    for (auto& [key, item] : entries) {
      map.keys_.push_back(key);
      map.items_.push_back(std::move(item));
    }
    return map;
  }

  NestKind kind() const { return kind_; }
  bool absent() const { return kind_ == NestKind::kAbsent; }
  // The nest must be a leaf.
  const T& leaf() const { return leaf_.value(); }
  // A list's items, or a map's in the order of its sorted keys.
  const std::vector<Nest>& items() const { return items_; }
  const std::vector<std::string>& keys() const { return keys_; }

  // Absent if there is no such item.
  const Nest& operator[](size_t index) const {
    static const auto* const kNothing = new Nest;
    return index < items_.size() ? items_[index] : *kNothing;
  }
  const Nest& operator[](std::string_view key) const {
    size_t index = 0;
    while (index < keys_.size() && keys_[index] != key) ++index;
    return (*this)[index < keys_.size() ? index : items_.size()];
  }

  // A list or map like this one, whose item i is make(i), a nest of any type.
  template <typename Make, typename Result = std::invoke_result_t<Make, size_t>>
  Result WithItems(const Make& make) const {
    Result result;
    result.kind_ = kind_;
    result.keys_ = keys_;
    result.items_.reserve(items_.size());
    for (size_t i = 0; i < items_.size(); ++i) result.items_.push_back(make(i));
    return result;
  }

  // The same structure, with each leaf replaced by the nest that `convert` makes of it.
  template <typename Convert, typename Result = std::invoke_result_t<Convert, const T&>>
  Result Transform(const Convert& convert) const {
    if (leaf_) return convert(*leaf_);
    return WithItems([&](size_t i) -> Result { return items_[i].Transform(convert); });
  }

  // Depth first.
  std::vector<T> Leaves() const {
    if (leaf_) return {*leaf_};
    std::vector<T> leaves;
    for (const Nest& item : items_) {
      const std::vector<T> inner = item.Leaves();
      leaves.insert(leaves.end(), inner.begin(), inner.end());
    }
    return leaves;
  }

  // Such as "[a, {key: b}, none]", where `format` gives "a" and "b".
  template <typename Format>
  std::string ToString(const Format& format) const {
    if (absent()) return "none";
    if (leaf_) return format(*leaf_);
    const bool is_map = kind_ == NestKind::kMap;
    std::string text = is_map ? "{" : "[";
    for (size_t i = 0; i < items_.size(); ++i) {
      absl::StrAppend(&text, i > 0 ? ", " : "", is_map ? keys_[i] + ": " : "",
                      items_[i].ToString(format));
    }
    return text + (is_map ? "}" : "]");
  }

 private:
  template <typename>
  friend class Nest;

  NestKind kind_ = NestKind::kAbsent;
  std::optional<T> leaf_;
  std::vector<Nest> items_;
  std::vector<std::string> keys_;
};

// Calls `visit`, which returns a status, on each pair of leaves at the same place. Whatever is
// absent from either nest is skipped. An error says where the two differ, starting from `path`.
template <typename A, typename B, typename Visit>
absl::Status ZipLeaves(const Nest<A>& expected, const Nest<B>& given, const std::string& path,
                       const Visit& visit) {
  if (expected.absent() || given.absent()) return absl::OkStatus();
  if (given.kind() != expected.kind()) {
    const auto name = [](NestKind kind) {
      return kind == NestKind::kLeaf ? "a tensor" : kind == NestKind::kList ? "a list" : "a map";
    };
    return InvalidArgument(path, " is ", name(given.kind()), ", not ", name(expected.kind()));
  }
  if (given.kind() == NestKind::kLeaf)
    return WithContext(visit(expected.leaf(), given.leaf()), path);
  if (given.keys() != expected.keys()) return InvalidArgument(path, " has other keys");
  if (given.items().size() != expected.items().size()) {
    return InvalidArgument(path, " has length ", given.items().size(), ", not ",
                           expected.items().size());
  }
  for (size_t i = 0; i < given.items().size(); ++i) {
    const std::string inner = given.kind() == NestKind::kMap
                                  ? absl::StrCat(path, ".", given.keys()[i])
                                  : absl::StrCat(path, "[", i, "]");
    WEFT_RETURN_IF_ERROR(ZipLeaves(expected[i], given[i], inner, visit));
  }
  return absl::OkStatus();
}

}  // namespace weft
