// Tells a channel what its calls are for, so that a failure can name the op.
#pragma once

#include <string_view>
#include <utility>

namespace weft::runtime {

// Labels the calls that this thread makes while it lives. `text` must outlive it.
class OpLabel {
 public:
  explicit OpLabel(std::string_view text) : outer_(std::exchange(current, text)) {}
  OpLabel(const OpLabel&) = delete;
  OpLabel& operator=(const OpLabel&) = delete;
  ~OpLabel() { current = outer_; }

  static std::string_view Current() { return current; }  // Empty if there is none.

 private:
  static inline thread_local std::string_view current;
  std::string_view outer_;
};

}  // namespace weft::runtime
