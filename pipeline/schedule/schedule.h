// A pipeline schedule is data: for each rank, what it does and in which order.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"

namespace weft {

enum class ActionKind : uint8_t {
  kForward,  // F
  kInput,    // I: the half of backward that the stage before waits for.
  kWeight,   // W: the other half.
  kBackward  // B: both.
};

// Indexed by ActionKind.
inline constexpr std::string_view kActionLetters = "FIWB";

// No schedule is made or read that is larger than this.
inline constexpr int kMaxStages = 1 << 12;
inline constexpr int kMaxForwards = 1 << 20;  // Stages times microbatches.

struct Action {
  int stage;
  ActionKind kind;
  int microbatch;

  std::string ToString() const;  // "2F0"
  bool operator==(const Action&) const = default;
};

struct Schedule {
  // One for each rank.
  std::vector<std::vector<Action>> rows;

  int ranks() const { return static_cast<int>(rows.size()); }
  int stages() const;
  int microbatches() const;
  // The rank of each stage.
  std::vector<int> Placement() const;
};

// Succeeds if each stage is on one rank, runs F and then either B or I and W once for each
// microbatch, and no rank would deadlock. Every function that takes a schedule assumes this.
absl::Status ValidateSchedule(const Schedule& schedule);

// The error that ValidateSchedule would give, for a caller that reports positions in its own way.
struct ScheduleFault {
  int rank;
  std::optional<int> index;  // In the rank's row. Absent if the row is empty.
  std::string reason;
};
std::optional<ScheduleFault> FindFault(const Schedule& schedule);

}  // namespace weft
