#include "trainer/data/tokenizer/added_tokens.h"

#include <algorithm>

#include "autograd/base/status.h"
#include "trainer/data/tokenizer/unicode.h"

namespace weft::trainer {

void AddedTokens::Add(AddedToken token) {
  size_t node = 0;
  for (const char byte : token.text) {
    node = edges_.try_emplace({node, byte}, edges_.size() + 1).first->second;
  }
  first_bytes_.set(static_cast<unsigned char>(token.text[0]));
  node_of_id_[token.id] = node;
  token_at_[node] = std::move(token);
}

const AddedToken* AddedTokens::WithId(int32_t id) const {
  const auto node = node_of_id_.find(id);
  return node == node_of_id_.end() ? nullptr : &token_at_.at(node->second);
}

const AddedToken* AddedTokens::LongestStarting(std::string_view text) const {
  const AddedToken* longest = nullptr;
  size_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find({node, byte});
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const auto token = token_at_.find(node); token != token_at_.end()) longest = &token->second;
  }
  return longest;
}

bool AddedTokens::IsAnySpelledIn(std::string_view text) const {
  for (size_t at = 0; at < text.size(); ++at) {
    if (first_bytes_[static_cast<unsigned char>(text[at])] &&
        LongestStarting(text.substr(at)) != nullptr) {
      return true;
    }
  }
  return false;
}

absl::Status AddedTokens::Encode(std::string_view text, std::vector<int32_t>& ids,
                                 absl::FunctionRef<absl::Status(std::string_view)> between) const {
  size_t done = 0;
  for (size_t at = 0; first_bytes_.any() && at < text.size();) {
    const AddedToken* token = first_bytes_[static_cast<unsigned char>(text[at])]
                                  ? LongestStarting(text.substr(at))
                                  : nullptr;
    if (token == nullptr) {
      ++at;
      continue;
    }
    std::string_view before = text.substr(0, at);
    at += token->text.size();
    std::string_view after = text.substr(at);
    const auto touches_word = [](std::string_view side, auto pop) {
      return !side.empty() && IsWordCharacter(pop(side));
    };
    if (token->single_word && (touches_word(before, PopBack) || touches_word(after, PopFront))) {
      continue;
    }
    before.remove_prefix(std::min(done, before.size()));
    if (token->lstrip) before = StripBack(before, IsWhiteSpace);
    if (token->rstrip) after = StripFront(after, IsWhiteSpace);
    if (!before.empty()) WEFT_RETURN_IF_ERROR(between(before));
    ids.push_back(token->id);
    done = text.size() - after.size();
  }
  return done < text.size() ? between(text.substr(done)) : absl::OkStatus();
}

}  // namespace weft::trainer
