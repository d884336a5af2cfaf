// The interface through which a dataset reads every kind of data file.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"

namespace weft::trainer {

// The target of a position that adds nothing to the loss.
inline constexpr int32_t kUnscoredTarget = -100;

// Of one epoch.
struct DataCounts {
  int64_t rows = 0;    // Without those dropped or held out.
  int64_t tokens = 0;  // That the sequences hold, without padding.
  int64_t scored = 0;
};

// A numbered list of sequences. Thread-safe.
class SequenceSource {
 public:
  virtual ~SequenceSource() = default;

  virtual int64_t size() const = 0;

  // A Digest of the tokens.
  virtual uint64_t Fingerprint() const = 0;

  virtual void AddTo(DataCounts& counts) const = 0;

  // The lengths of the texts packed into a sequence. The rest of it is padding.
  virtual std::vector<int64_t> Lengths(int64_t index) const = 0;

  // The label of a sequence's first token, which no target holds. Absent if it is that token.
  virtual std::optional<int32_t> FirstLabel(int64_t /*index*/) const { return std::nullopt; }

  // Fills `inputs` and `targets`, each one sequence long.
  virtual absl::Status Read(int64_t index, std::span<int32_t> inputs,
                            std::span<int32_t> targets) const = 0;
};

using Sources = std::vector<std::shared_ptr<const SequenceSource>>;

inline std::string OutsideVocabulary(int64_t token, int64_t vocab_size) {
  return absl::StrCat("token ", token, " is outside the model's vocabulary of ", vocab_size);
}

}  // namespace weft::trainer
