// Ends a sample at texts that are not one token, such as "\n\nUser:".
#pragma once

#include <algorithm>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace weft::trainer {

class StopTexts {
 public:
  explicit StopTexts(std::vector<std::string> stops = {}) : stops_(std::move(stops)) {}

  // What may be printed now. What could be the start of a stop is held back.
  std::string Add(std::string_view piece) {
    held_ += piece;
    size_t clear = 0;
    for (; clear < held_.size(); ++clear) {
      const std::string_view rest = std::string_view(held_).substr(clear);
      is_reached_ = std::ranges::any_of(stops_, [&](auto& stop) { return rest.starts_with(stop); });
      if (is_reached_) return std::exchange(held_, "").substr(0, clear);
      if (std::ranges::any_of(stops_, [&](auto& stop) { return stop.starts_with(rest); })) break;
    }
    return std::exchange(held_, held_.substr(clear)).substr(0, clear);
  }

  std::string Finish() { return std::exchange(held_, ""); }

  bool is_reached() const { return is_reached_; }

 private:
  std::vector<std::string> stops_;
  std::string held_;
  bool is_reached_ = false;
};

}  // namespace weft::trainer
