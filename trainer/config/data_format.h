// The settings of a run that say how its data files are read.
#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>

namespace weft::trainer {

// What to do with a row of data that is longer than a sequence.
enum class Overflow : uint8_t { kError, kTruncate, kDrop, kSplit };

// What a data file holds.
enum class DataKind : uint8_t { kAuto, kText, kRows, kTokens };

// How a token file with no header stores each token.
enum class TokenType : uint8_t { kAuto, kUint16, kUint32, kInt32, kInt64 };

// Maps Weft's names for a row's fields to the file's own, as in {"prompt", "question"}. A field
// that maps to "" is ignored.
using FieldNames = std::map<std::string, std::string, std::less<>>;

// The names that FieldNames can map. The last two are the fields of a chat's turns.
inline constexpr auto kMappableFields = std::to_array<std::string_view>(
    {"text", "prompt", "completion", "messages", "instruction", "input", "output", "system",
     "history", "reasoning", "tools", "documents", "weight", "input_ids", "labels",
     "attention_mask", "loss_mask", "role", "content"});

// How to read data files, where the files themselves do not say.
struct DataFormat {
  DataKind kind = DataKind::kAuto;
  TokenType token_type = TokenType::kAuto;
  std::string encoding = "utf-8";
  FieldNames fields;
};

// An item of data.train or data.valid: a file or a glob, and the settings that apply to it alone.
struct DataEntry {
  // NOLINTBEGIN(google-explicit-constructor): as in a run file, a path alone is an entry.
  DataEntry(std::string path) : path(std::move(path)) {}
  DataEntry(const char* path) : path(path) {}
  // NOLINTEND(google-explicit-constructor)

  bool operator==(const DataEntry&) const = default;

  bool is_plain() const { return !weight && !kind && !token_type && !encoding && !fields; }

  DataFormat FormatOver(const DataFormat& shared) const {
    return {kind.value_or(shared.kind), token_type.value_or(shared.token_type),
            encoding.value_or(shared.encoding), fields.value_or(shared.fields)};
  }

  std::string path;
  std::optional<double> weight;
  std::optional<DataKind> kind;
  std::optional<TokenType> token_type;
  std::optional<std::string> encoding;
  std::optional<FieldNames> fields;
};

}  // namespace weft::trainer
