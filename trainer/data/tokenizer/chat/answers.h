// Finds what a model would have to write for each of the assistant's messages.
//
// A transcript shows which bytes are a message's own. What remains is to divide the template's text
// on either side of them. Here the message is one call, of f with the argument "x":
//
//   Why?<|end|><|assistant|><call>f(x)</call><|end|><|tool|>Because.
//       |---- prompt ------||------ answer --------|
//
// The answer begins where the template stops when it is given only the earlier messages and is
// asked for a generation prompt. It ends with the mark that closes a plain answer, or else where
// the template stops when this message is the last. Only the template's own text is ever searched,
// so a message that imitates a header or an ending changes nothing.
#pragma once

#include <vector>

#include "absl/status/statusor.h"
#include "trainer/data/tokenizer/chat/conversation.h"
#include "trainer/data/tokenizer/chat/dialect.h"
#include "trainer/data/tokenizer/chat/span.h"

namespace weft::trainer {

// The bytes of `whole` for each of the assistant's messages, in order. An answer has several spans
// if a tool's result is printed within it. If the template has `generation` blocks, what lies
// outside them is left out, but for the end of a turn.
absl::StatusOr<std::vector<std::vector<Span>>> FindAnswers(const Conversation& chat,
                                                           const Transcript& whole,
                                                           const Dialect& dialect);

}  // namespace weft::trainer
