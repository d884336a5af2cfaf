// How a model takes text.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/chat_template.h"
#include "trainer/data/tokenizer/tokenizer.h"

namespace weft::trainer {

// A tokenizer or template that cannot be used is an error only for data that needs it.
struct TextFormat {
  // With no `tokenizer_folder`, tokens are bytes. The tokenizer's own end of text comes first.
  // `chat_template` is a file or folder whose template replaces the model's.
  static TextFormat Open(const std::string& tokenizer_folder, int64_t vocab_size,
                         std::optional<int32_t> end_of_text, const std::string& chat_template = "");

  // Fails on a token that the model has no row for.
  absl::Status CheckTokens(std::span<const int32_t> tokens) const;

  // Whether `text` spells out the end-of-text token at its end, white space apart.
  bool EndsText(std::string_view text) const;

  absl::StatusOr<Tokenizer> tokenizer;
  absl::StatusOr<ChatTemplate> chat;
  int64_t vocab_size = 0;
  std::optional<int32_t> end_of_text;
  std::vector<int32_t> ends_of_turn;  // Those of the chat template's stops that are one token.
};

}  // namespace weft::trainer
