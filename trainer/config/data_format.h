// The settings of a run that say how its data files are read.
#pragma once

#include <cstdint>
#include <string>

namespace weft::trainer {

// What to do with a row of data that is longer than a sequence.
enum class Overflow : uint8_t { kError, kTruncate, kDrop };

// What a data file holds.
enum class DataKind : uint8_t { kAuto, kText, kRows, kTokens };

// How a token file with no header stores each token.
enum class TokenType : uint8_t { kAuto, kUint16, kUint32, kInt32, kInt64 };

// How to read data files, where the files themselves do not say.
struct DataFormat {
  DataKind kind = DataKind::kAuto;
  TokenType token_type = TokenType::kAuto;
  std::string encoding = "utf-8";
};

}  // namespace weft::trainer
