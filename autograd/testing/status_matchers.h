// GoogleTest helpers for absl::Status.
#pragma once

#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/status.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace weft {

inline const absl::Status& StatusOf(const absl::Status& status) { return status; }

template <typename T>
const absl::Status& StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

// Matches a failed Status or StatusOr whose message holds `text`.
MATCHER_P(FailsWith, text, "fails with a message that holds \"" + std::string(text) + "\"") {
  const absl::Status& status = StatusOf(arg);
  *result_listener << "the status is " << status;
  return !status.ok() && status.message().find(text) != std::string::npos;
}

}  // namespace weft

#define ASSERT_OK(expression) ASSERT_EQ(::weft::StatusOf(expression), absl::OkStatus())
#define EXPECT_OK(expression) EXPECT_EQ(::weft::StatusOf(expression), absl::OkStatus())

#define ASSERT_OK_AND_ASSIGN(target, expression) \
  ASSERT_OK_AND_ASSIGN_VIA(WEFT_CONCAT(weft_result_, __LINE__), target, expression)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define ASSERT_OK_AND_ASSIGN_VIA(result, target, expression) \
  auto result = (expression);                                \
  ASSERT_TRUE(result.ok()) << result.status();               \
  target = *std::move(result)
// NOLINTEND(bugprone-macro-parentheses)
