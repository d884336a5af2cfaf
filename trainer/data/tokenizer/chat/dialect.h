// What a template expects of messages, and how it frames an answer. Templates do not declare these
// things, so they are learned by rendering a few sample chats.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "trainer/data/tokenizer/chat/jinja/interpreter.h"
#include "trainer/io/json.h"

namespace weft::trainer {

struct Dialect {
  // What a sample chat fails to show keeps its default.
  static Dialect Of(const jinja::Template& statements, std::vector<jinja::Variable> variables);

  // A message of plain text, in the form that the template takes.
  Json Message(std::string_view role, std::string_view text) const;

  // Whether the template takes `message` as it is, and if not, the form that it takes.
  bool Takes(const Json& message) const;
  Json Adapted(const Json& message) const;

  bool wants_content_parts = false;
  std::vector<std::string_view> reasoning_fields;  // Those that it reads.

  bool has_generation_prompt = false;
  // From the end of a question to where the model takes over, as
  // "<|im_end|>\n<|im_start|>assistant\n".
  std::string opening;
  // What closes a plain answer, as "<|im_end|>". There are two if the last turn differs.
  std::vector<std::string> endings;
  // Whether answers end only by starting the next turn, as with "<|user|>".
  bool borrows_endings = false;
  // The texts at which a model has finished its turn, whether with an answer or a tool call.
  std::vector<std::string> stops;
};

// The part of an ending that a model stops at: its last tag, or else all of it.
std::string_view StopOf(std::string_view ending);

}  // namespace weft::trainer
