#include "trainer/data/tokenizer/tokenizer.h"

#include <algorithm>
#include <map>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/strip.h"
#include "autograd/base/random.h"
#include "autograd/base/status.h"
#include "trainer/data/tokenizer/added_tokens.h"
#include "trainer/data/tokenizer/bpe.h"
#include "trainer/data/tokenizer/fields.h"
#include "trainer/data/tokenizer/normalizer.h"
#include "trainer/data/tokenizer/pre_tokenizer.h"
#include "trainer/data/tokenizer/settings.h"
#include "trainer/data/tokenizer/token_decoder.h"
#include "trainer/data/tokenizer/unicode.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

// This much text on each side of a place decides how the place is tokenized.
constexpr size_t kMaxAddedTokenBytes = 1024;

// Names the field in any error.
template <typename Parse>
auto ParsePart(const Json& json, std::string_view field, Parse parse) {
  auto part = parse(FieldOf(json, field));
  if (!part.ok()) part = WithContext(part.status(), field);
  return part;
}

}  // namespace

class Tokenizer::Tables {
 public:
  absl::Status Parse(const Json& json);
  absl::Status ApplySettings(const Json& settings, const Json& model_config);

  std::optional<int32_t> FindAdded(std::string_view text) const {
    const auto found = added_ids.find(text);
    return found == added_ids.end() ? std::nullopt : std::optional(found->second);
  }

  // In the order that text goes through them. Without `bpe`, tokens are bytes.
  AddedTokens added_as_written;
  Normalizer normalizer;
  AddedTokens added_once_normal;
  PreTokenizer pre_tokenizer;
  std::optional<Bpe> bpe;
  TokenDecoder decoder;

  std::vector<int32_t> prefix;
  std::vector<int32_t> suffix;
  std::optional<int32_t> end_of_text;
  absl::flat_hash_map<std::string, int32_t> added_ids;
  AddedTokens special;
  std::vector<std::string> texts;

 private:
  absl::Status ParsePostProcessor(const Json& json);
  absl::Status AddToken(const Json& json, bool is_special = false);

  int32_t next_id_ = 0;
};

absl::Status Tokenizer::Tables::Parse(const Json& json) {
  absl::StatusOr<PreTokenizer> words = PreTokenizer::Parse(FieldOf(json, "pre_tokenizer"));
  // The model is refused first, since its type says most about why a tokenizer cannot be read.
  WEFT_ASSIGN_OR_RETURN(bpe, ParsePart(json, "model", [&](const Json& model) {
                          return Bpe::Parse(model, !words.ok() || words->is_byte_level());
                        }));
  WEFT_ASSIGN_OR_RETURN(normalizer, ParsePart(json, "normalizer", Normalizer::Parse));
  WEFT_RETURN_IF_ERROR(WithContext(words.status(), "pre_tokenizer"));
  pre_tokenizer = *std::move(words);
  texts = bpe->Texts();
  next_id_ = bpe->size();
  if (!pre_tokenizer.is_byte_level()) {
    WEFT_ASSIGN_OR_RETURN(decoder, ParsePart(json, "decoder", TokenDecoder::Parse));
    for (std::string& text : texts) {
      WEFT_ASSIGN_OR_RETURN(text, decoder.Decode(text));
    }
  }
  for (const Json& token : ListField(json, "added_tokens")) {
    WEFT_RETURN_IF_ERROR(WithContext(AddToken(token), "added_tokens"));
  }
  return WithContext(ParsePostProcessor(FieldOf(json, "post_processor")), "post_processor");
}

absl::Status Tokenizer::Tables::ParsePostProcessor(const Json& json) {
  const std::string_view type = TextField(json, "type");
  if (json.is_null() || type == "ByteLevel") return absl::OkStatus();  // That only moves offsets.
  if (type == "Sequence") {
    for (const Json& step : ListField(json, "processors")) {
      WEFT_RETURN_IF_ERROR(ParsePostProcessor(step));
    }
    return absl::OkStatus();
  }
  if (type != "TemplateProcessing") return UnsupportedField(json, "type");
  std::vector<int32_t> before;
  std::vector<int32_t>* side = &before;
  for (const Json& item : ListField(json, "single")) {
    if (item.Find("Sequence") != nullptr) side = &suffix;
    const std::string_view name = TextField(FieldOf(item, "SpecialToken"), "id");
    for (const Json& number : ListField(FieldOf(FieldOf(json, "special_tokens"), name), "ids")) {
      const int64_t id = number.integer().value_or(-1);
      if (id < 0 || id >= std::ssize(texts)) {
        return InvalidArgument(number.Brief(), " is not a token's id");
      }
      side->push_back(static_cast<int32_t>(id));
    }
  }
  prefix.insert(prefix.begin(), before.begin(), before.end());
  return absl::OkStatus();
}

// Like `tokenizers`, this numbers the tokens afresh and pays no heed to the ids written beside
// them.
absl::Status Tokenizer::Tables::AddToken(const Json& json, bool is_special) {
  const std::string text(ContentOfToken(json));
  if (text.empty()) return absl::OkStatus();
  if (text.size() > kMaxAddedTokenBytes)
    return InvalidArgument(json.Brief(), " is over ", kMaxAddedTokenBytes, " bytes long");
  is_special = is_special || FlagField(json, "special");
  if (is_special) special.Add({text});
  if (added_ids.contains(text)) return absl::OkStatus();
  const int32_t id = bpe->Find(text).value_or(next_id_);
  next_id_ = std::max(next_id_, id + 1);
  if (id >= std::ssize(texts)) texts.resize(id + 1);
  // A special token stands for itself. Others may spell spaces as the vocabulary does.
  WEFT_ASSIGN_OR_RETURN(texts[id], is_special ? text : decoder.Decode(text));
  added_ids[text] = id;
  const bool normal = FlagField(json, "normalized");
  WEFT_ASSIGN_OR_RETURN(std::string sought, normal ? normalizer.Apply(text) : text);
  (normal ? added_once_normal : added_as_written)
      .Add({.text = std::move(sought),
            .id = id,
            .single_word = FlagField(json, "single_word"),
            .lstrip = FlagField(json, "lstrip"),
            .rstrip = FlagField(json, "rstrip")});
  return absl::OkStatus();
}

// `transformers` adds the tokens that only its settings name.
absl::Status Tokenizer::Tables::ApplySettings(const Json& settings, const Json& model_config) {
  if (FlagField(settings, "split_special_tokens")) {
    return UnsupportedField(settings, "split_special_tokens");
  }
  if (const Json::Object* listed = FieldOf(settings, "added_tokens_decoder").object()) {
    std::map<int64_t, const Json*> by_id;
    for (const auto& [key, token] : *listed) {
      if (int64_t id = 0; absl::SimpleAtoi(key, &id)) by_id[id] = &token;
    }
    for (const auto& [id, token] : by_id) WEFT_RETURN_IF_ERROR(AddToken(*token));
  }
  for (const auto& [name, token] : NamedTokens(settings))
    WEFT_RETURN_IF_ERROR(AddToken(token, /*is_special=*/true));
  for (const Json& token : ListField(settings, "extra_special_tokens"))
    WEFT_RETURN_IF_ERROR(AddToken(token, /*is_special=*/true));

  end_of_text = FindAdded(ContentOfToken(FieldOf(settings, "eos_token")));
  const Json::Array& several = ListField(model_config, "eos_token_id");
  const int64_t of_model =
      (several.empty() ? FieldOf(model_config, "eos_token_id") : several[0]).integer().value_or(-1);
  if (!end_of_text && of_model >= 0 && of_model < std::ssize(texts)) {
    end_of_text = static_cast<int32_t>(of_model);
  }
  if (!end_of_text) end_of_text = FindAdded("<|endoftext|>");
  if (suffix.empty() || (suffix.size() == 1 && suffix[0] == end_of_text)) return absl::OkStatus();
  return InvalidArgument("a post_processor that ends a text with anything but the end-of-text ",
                         "token is not supported");
}

absl::StatusOr<Tokenizer> Tokenizer::Open(const std::string& folder) {
  const std::string path = JoinPath(folder, "tokenizer.json");
  if (!PathExists(path)) {
    return InvalidArgument(folder, ": has no tokenizer.json, the only form of tokenizer that Weft ",
                           "reads; `transformers` writes one when it saves a tokenizer");
  }
  WEFT_ASSIGN_OR_RETURN(const Json json, ReadJsonObject(path));
  WEFT_ASSIGN_OR_RETURN(const Json settings, ReadTokenizerSettings(folder));
  WEFT_ASSIGN_OR_RETURN(const Json model_config, ReadOptionalObject(folder, "config.json"));
  auto tables = std::make_shared<Tables>();
  WEFT_RETURN_IF_ERROR(WithContext(tables->Parse(json), path));
  WEFT_RETURN_IF_ERROR(WithContext(tables->ApplySettings(settings, model_config), folder));
  return Tokenizer(std::move(tables));
}

bool Tokenizer::SpellsSpecialToken(std::string_view text) const {
  return tables_->special.IsAnySpelledIn(text);
}

Tokenizer Tokenizer::Bytes() {
  auto tables = std::make_shared<Tables>();
  for (int byte = 0; byte < 256; ++byte) tables->texts.emplace_back(1, static_cast<char>(byte));
  return Tokenizer(std::move(tables));
}

std::span<const int32_t> Tokenizer::prefix() const { return tables_->prefix; }

bool Tokenizer::HasPrefix(std::span<const int32_t> ids) const {
  return ids.size() >= prefix().size() && std::ranges::equal(ids.first(prefix().size()), prefix());
}

void Tokenizer::AddPrefix(std::vector<int32_t>& ids) const {
  if (!HasPrefix(ids)) ids.insert(ids.begin(), prefix().begin(), prefix().end());
}

std::optional<int32_t> Tokenizer::end_of_text() const { return tables_->end_of_text; }

std::optional<int32_t> Tokenizer::FindAdded(std::string_view text) const {
  return tables_->FindAdded(text);
}

int32_t Tokenizer::size() const { return static_cast<int32_t>(tables_->texts.size()); }

std::string_view Tokenizer::Decode(int32_t id) const {
  return id >= 0 && id < size() ? std::string_view(tables_->texts[id]) : "";
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += Decode(id);
  return text;
}

std::string_view Tokenizer::DecodeFirst(int32_t id) const {
  return absl::StripPrefix(Decode(id), tables_->decoder.dropped_prefix());
}

uint64_t Tokenizer::VocabularyDigest(int32_t count) const {
  uint64_t digest = 0;
  for (int32_t id = 0; id < count; ++id) digest = Mix64(digest ^ StableHash(Decode(id)));
  return digest;
}

absl::Status Encoder::Append(std::string_view text, std::vector<int32_t>& ids,
                             std::optional<int32_t> previous) {
  const Tokenizer::Tables& tables = *tokenizer_.tables_;
  if (!tables.bpe) {
    for (const unsigned char byte : text) ids.push_back(byte);
    return absl::OkStatus();
  }
  if (ValidUtf8Bytes(text) < text.size()) return InvalidArgument("is not valid UTF-8");
  const AddedToken* as_written = previous ? tables.added_as_written.WithId(*previous) : nullptr;
  const AddedToken* added =
      previous && as_written == nullptr ? tables.added_once_normal.WithId(*previous) : as_written;
  if (added != nullptr && added->rstrip) text = StripFront(text, IsWhiteSpace);
  PieceStart start = added != nullptr ? PieceStart::kAfterCut : PieceStart::kContinued;
  if (!previous) start = PieceStart::kText;

  const size_t first = ids.size();
  const auto append_words = [&](std::string_view piece) {
    return tables.pre_tokenizer.ForEachWord(piece,
                                            ids.size() == first ? start : PieceStart::kAfterCut,
                                            [&](std::string_view word) { AppendWord(word, ids); });
  };
  return tables.added_as_written.Encode(text, ids, [&](std::string_view piece) -> absl::Status {
    if (tables.normalizer.does_nothing())
      return tables.added_once_normal.Encode(piece, ids, append_words);
    const bool continues = ids.size() == first && previous && as_written == nullptr;
    WEFT_ASSIGN_OR_RETURN(const std::string normal, tables.normalizer.Apply(piece, continues));
    return tables.added_once_normal.Encode(normal, ids, append_words);
  });
}

absl::StatusOr<std::vector<int32_t>> Encoder::Encode(std::string_view text) {
  std::vector<int32_t> ids;
  WEFT_RETURN_IF_ERROR(Append(text, ids));
  return ids;
}

void Encoder::AppendWord(std::string_view word, std::vector<int32_t>& ids) {
  while (!word.empty()) {
    const size_t size = tokenizer_.tables_->bpe->FirstPart(word);
    AppendPart(word.substr(0, size), ids);
    word.remove_prefix(size);
  }
}

void Encoder::AppendPart(std::string_view part, std::vector<int32_t>& ids) {
  constexpr size_t kMostWords = 100'000;
  constexpr size_t kLongestWord = 64;
  if (const auto known = known_words_.find(part); known != known_words_.end()) {
    for (const int32_t id : known->second) ids.push_back(id);
    return;
  }
  const ptrdiff_t first = std::ssize(ids);
  tokenizer_.tables_->bpe->AppendWord(part, ids);
  if (part.size() > kLongestWord) return;
  if (known_words_.size() == kMostWords) known_words_.clear();
  known_words_.try_emplace(part, ids.begin() + first, ids.end());
}

// A tokenizer may split words by any pattern, so test each likely cut by tokenizing around it.
std::optional<size_t> Encoder::FindCut(std::string_view text, size_t from) {
  constexpr int kTriesInARow = 4;
  int tries = 0;
  for (size_t at = std::max<size_t>(from, 1); at + kMaxAddedTokenBytes < text.size(); ++at) {
    const bool is_likely =
        absl::ascii_isspace(text[at]) ? !absl::ascii_isspace(text[at - 1]) : text[at - 1] == '\n';
    if (!is_likely) continue;
    if (CutChangesNothing(text, at)) return at;
    // Skip ahead after repeated failures, so that the tests never cost much more than tokenizing.
    if (++tries % kTriesInARow == 0) at += 16 * kMaxAddedTokenBytes;
  }
  return std::nullopt;
}

bool Encoder::CutChangesNothing(std::string_view text, size_t cut) {
  size_t begin = cut - std::min(cut, kMaxAddedTokenBytes);
  size_t end = cut + kMaxAddedTokenBytes;
  while (begin > 0 && ContinuesUtf8(text[begin])) --begin;
  while (end < text.size() && ContinuesUtf8(text[end])) ++end;
  std::vector<int32_t> apart;
  std::vector<int32_t> together;
  return Append(text.substr(begin, cut - begin), apart).ok() &&
         Append(text.substr(cut, end - cut), apart, kOrdinaryToken).ok() &&
         Append(text.substr(begin, end - begin), together).ok() && apart == together;
}

}  // namespace weft::trainer
