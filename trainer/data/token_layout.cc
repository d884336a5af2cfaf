#include "trainer/data/token_layout.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/npy_header.h"
#include "trainer/io/file.h"
#include "trainer/io/json.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

using std::string_view_literals::operator""sv;

constexpr size_t kMaxFileBytes = size_t{1} << 43;

template <typename T>
T Load(std::string_view bytes, int64_t offset) {
  T value;
  std::memcpy(&value, bytes.data() + offset, sizeof(T));
  return value;
}

absl::Status CheckSize(std::string_view bytes, int64_t expected, std::string_view says) {
  if (std::ssize(bytes) == expected) return absl::OkStatus();
  return InvalidArgument(std::ssize(bytes) < expected ? "is cut off" : "is too long", ": it has ",
                         bytes.size(), " bytes, but ", says, " calls for ", expected);
}

struct LlmcFormat {
  int32_t magic;
  int32_t version;
  int64_t token_bytes;
};

constexpr std::array<LlmcFormat, 2> kLlmcFormats = {{{20240520, 1, 2}, {20240801, 7, 4}}};

// The start of an llm.c header. llm.c itself reads the first three words, and leaves zeros after.
struct LlmcWords {
  int32_t magic;
  int32_t version;
  int32_t count;
  int32_t is_shard = 0;  // llm.c leaves this word and the rest unused.
  std::array<char, 4> writer = {'W', 'E', 'F', 'T'};
  int32_t vocabulary_count;
  uint64_t vocabulary_digest;
};

absl::StatusOr<TokenLayout> LlmcLayout(std::string_view bytes, const LlmcFormat& format) {
  if (std::ssize(bytes) < kLlmcHeaderBytes)
    return InvalidArgument("is cut off in its llm.c header");
  if (const auto version = Load<int32_t>(bytes, 4); version != format.version) {
    return InvalidArgument("has llm.c version ", version, ", but its magic number ", format.magic,
                           " goes with version ", format.version);
  }
  const int64_t count = Load<uint32_t>(bytes, 8);
  WEFT_RETURN_IF_ERROR(CheckSize(bytes, kLlmcHeaderBytes + (count * format.token_bytes),
                                 absl::StrCat("its llm.c header of ", count, " tokens")));
  return TokenLayout{.header_bytes = kLlmcHeaderBytes,
                     .token_bytes = format.token_bytes,
                     .vocabulary = VocabularyMarkOf(bytes)};
}

// What a Megatron .idx says of its .bin.
struct MegatronIndex {
  TokenLayout layout;
  int64_t data_bytes = 0;
};

absl::StatusOr<MegatronIndex> ParseMegatronIndex(std::string_view index) {
  constexpr int64_t kHeaderBytes = 34;
  // By dtype code. Zero marks the floating-point types.
  constexpr std::array<int64_t, 9> kTokenBytes = {0, 1, 1, 2, 4, 8, 0, 0, 2};
  if (!index.starts_with("MMIDIDX\0\0"sv)) return InvalidArgument("is not a Megatron index");
  if (std::ssize(index) < kHeaderBytes) return InvalidArgument("is cut off in its header");
  if (const auto version = Load<uint64_t>(index, 9); version != 1) {
    return InvalidArgument("has version ", version, "; only version 1 can be read");
  }
  const size_t dtype = Load<uint8_t>(index, 17);
  if (dtype >= kTokenBytes.size() || kTokenBytes[dtype] == 0) {
    return InvalidArgument("has dtype code ", dtype, ", which is not a type of integer");
  }
  const TokenLayout layout{.token_bytes = kTokenBytes[dtype], .is_signed = dtype > 1 && dtype < 8};
  const auto count = Load<int64_t>(index, 18);
  if (count < 0 || count > (std::ssize(index) - kHeaderBytes) / 12) {
    return InvalidArgument("is cut off: it cannot hold the ", count, " sequences it counts");
  }
  if (count == 0) return MegatronIndex{layout};
  const int64_t last_length = Load<int32_t>(index, kHeaderBytes + (4 * (count - 1)));
  const auto last_offset = Load<int64_t>(index, kHeaderBytes + (4 * count) + (8 * (count - 1)));
  if (last_length < 0 || last_offset < 0 || last_offset > int64_t{1} << 62) {
    return InvalidArgument("its last sequence has length ", last_length, " at byte ", last_offset);
  }
  return MegatronIndex{layout, last_offset + (last_length * layout.token_bytes)};
}

absl::StatusOr<TokenLayout> MegatronLayout(std::string_view bytes, const std::string& index_path) {
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(index_path));
  const absl::StatusOr<MegatronIndex> index = ParseMegatronIndex(file.bytes());
  WEFT_RETURN_IF_ERROR(WithContext(index.status(), FileNameOf(index_path)));
  WEFT_RETURN_IF_ERROR(CheckSize(bytes, index->data_bytes, FileNameOf(index_path)));
  return index->layout;
}

// The rows of an array with two axes are joined end to end.
absl::StatusOr<TokenLayout> NpyLayout(std::string_view bytes) {
  WEFT_ASSIGN_OR_RETURN(const NpyHeader header, ParseNpyHeader(bytes));
  const std::string& type = header.type;
  if (type.size() != 3 || !absl::StrContains("<>|", type[0]) || !absl::StrContains("iu", type[1]) ||
      !absl::StrContains("1248", type[2])) {
    return InvalidArgument("holds ",
                           type == "|O" ? "pickled objects, such as lists of several lengths"
                                        : absl::StrCat("the NumPy type ", Json(type).Brief()),
                           "; save one array of integers, or write rows of input_ids");
  }
  if (header.shape.empty() || header.shape.size() > 2)
    return InvalidArgument("has ", header.shape.size(), " axes; an array of tokens has one or two");
  const TokenLayout layout = {.header_bytes = header.size,
                              .token_bytes = type[2] - '0',
                              .is_signed = type[1] == 'i',
                              .is_big_endian = type[0] == '>'};
  int64_t count = 1;
  for (const int64_t size : header.shape) {
    if (size > 0 && count > static_cast<int64_t>(kMaxFileBytes) / size)
      return InvalidArgument("has a NumPy header that calls for over 8 TiB");
    count *= size;
  }
  if (count == 0) return InvalidArgument("is empty");
  if (header.is_fortran_order && count > std::ranges::max(header.shape)) {
    return InvalidArgument("is stored column by column (Fortran order); save ",
                           "numpy.ascontiguousarray() of it");
  }
  WEFT_RETURN_IF_ERROR(CheckSize(bytes, header.size + (count * layout.token_bytes),
                                 absl::StrCat("its NumPy header of ", count, " tokens")));
  return layout;
}

// All of a file of up to 1 MiB, and otherwise windows from its start to its end, since the start
// alone may be padding.
std::string SampleOf(std::string_view bytes) {
  constexpr size_t kWindows = 64;
  constexpr size_t kWindowBytes = 16 << 10;
  if (bytes.size() <= kWindows * kWindowBytes) return std::string(bytes);
  std::string sample;
  for (size_t i = 0; i < kWindows; ++i) {
    const size_t at = i * (bytes.size() - kWindowBytes) / (kWindows - 1);
    sample += bytes.substr(at / sizeof(int64_t) * sizeof(int64_t), kWindowBytes);
  }
  return sample;
}

// Whether the sample, read as `T`, is whole numbers below `limit` and not only zeros. Padding may
// be negative, as -1 and -100 are.
template <typename T>
bool HoldsIdsOfType(std::string_view sample, int64_t limit) {
  bool has_token = false;
  for (size_t at = 0; at + sizeof(T) <= sample.size(); at += sizeof(T)) {
    const double value = Load<T>(sample, at);
    if (value < -100 || value >= limit || value != std::trunc(value)) return false;
    has_token = has_token || value > 0;
  }
  return has_token;
}

// Read as uint16, a wider token would pass for a valid one with a zero after it.
bool LooksWiderThan16Bits(std::string_view sample, int64_t vocab_size) {
  if (sample.size() % 4 != 0 && sample.size() < 1024) return false;
  if (HoldsIdsOfType<int32_t>(sample, vocab_size)) return true;
  // The wide tokens may come from a larger vocabulary than the model's. A uint16 file of only four
  // symbols gives such small values too, but at most 16 different ones.
  constexpr int64_t kLargestVocabulary = 1 << 18;
  if (!HoldsIdsOfType<int32_t>(sample, kLargestVocabulary)) return false;
  std::set<int32_t> words;
  for (size_t at = 0; at + 4 <= sample.size() && words.size() <= 16; at += 4)
    words.insert(Load<int32_t>(sample, at));
  return words.size() > 16;
}

// Real uint16 tokens soon include a byte that is a control code, and text does not.
bool LooksLikeText(std::string_view sample) {
  const auto is_control = [](char c) { return absl::ascii_iscntrl(c) && !absl::ascii_isspace(c); };
  return sample.size() >= 64 && std::ranges::none_of(sample, is_control) &&
         std::ranges::any_of(sample, absl::ascii_isspace);
}

absl::Status CheckHoldsUint16(std::string_view bytes, int64_t vocab_size) {
  constexpr std::string_view kOtherwise =
      R"(if it does hold tokens, set data.token_type to "uint16")";
  const std::string sample = SampleOf(bytes);
  if (LooksWiderThan16Bits(sample, vocab_size)) {
    return InvalidArgument("seems to hold 32- or 64-bit tokens, and has no header that says; set ",
                           R"(data.token_type to "uint32", "int32", "int64" or "uint16")");
  }
  if (HoldsIdsOfType<float>(sample, vocab_size) || HoldsIdsOfType<double>(sample, vocab_size))
    return InvalidArgument("seems to hold floating-point numbers; write integers, or ", kOtherwise);
  if (LooksLikeText(sample))
    return InvalidArgument("seems to hold text; rename it to .txt or .jsonl, or ", kOtherwise);
  return absl::OkStatus();
}

absl::StatusOr<TokenLayout> HeaderlessLayout(std::string_view bytes, TokenType type,
                                             int64_t vocab_size) {
  if (bytes.starts_with("PK\x03\x04"))
    return InvalidArgument("was saved by numpy.savez or torch.save; write it with numpy.save");
  if (type == TokenType::kAuto) WEFT_RETURN_IF_ERROR(CheckHoldsUint16(bytes, vocab_size));
  TokenLayout layout = {.token_bytes = 2};
  if (type == TokenType::kUint32) layout = {.token_bytes = 4};
  if (type == TokenType::kInt32) layout = {.token_bytes = 4, .is_signed = true};
  if (type == TokenType::kInt64) layout = {.token_bytes = 8, .is_signed = true};
  if (std::ssize(bytes) % layout.token_bytes == 0) return layout;
  return InvalidArgument("has ", bytes.size(), " bytes, which is no whole number of ",
                         8 * layout.token_bytes,
                         "-bit tokens: it is cut off, or data.token_type is wrong");
}

}  // namespace

absl::StatusOr<TokenLayout> DetectTokenLayout(const std::string& path, std::string_view bytes,
                                              TokenType type, int64_t vocab_size) {
  if (bytes.empty()) return InvalidArgument("is empty");
  if (bytes.size() > kMaxFileBytes) return InvalidArgument("is over 8 TiB; split it");
  if (bytes.starts_with(kNpyMagic)) return NpyLayout(bytes);
  if (ExtensionOf(path) == ".npy" && type == TokenType::kAuto) {
    return InvalidArgument("has no NumPy header; if it holds bare tokens, as numpy.memmap writes ",
                           "them, set data.token_type");
  }
  if (const std::string index = absl::StrCat(WithoutExtension(path), ".idx"); PathExists(index)) {
    return MegatronLayout(bytes, index);
  }
  for (const LlmcFormat& format : kLlmcFormats) {
    if (bytes.size() >= 4 && Load<int32_t>(bytes, 0) == format.magic)
      return LlmcLayout(bytes, format);
  }
  return HeaderlessLayout(bytes, type, vocab_size);
}

int64_t LoadToken(std::string_view bytes, int64_t index, const TokenLayout& layout) {
  int64_t at = index * layout.token_bytes;
  std::array<char, sizeof(int64_t)> reversed;
  if (layout.is_big_endian) {
    std::ranges::reverse_copy(bytes.substr(at, layout.token_bytes), reversed.begin());
    bytes = {reversed.data(), reversed.size()};
    at = 0;
  }
  switch (layout.token_bytes) {
    case 1:
      return layout.is_signed ? int64_t{Load<int8_t>(bytes, at)} : Load<uint8_t>(bytes, at);
    case 2:
      return layout.is_signed ? int64_t{Load<int16_t>(bytes, at)} : Load<uint16_t>(bytes, at);
    case 4:
      return layout.is_signed ? int64_t{Load<int32_t>(bytes, at)} : Load<uint32_t>(bytes, at);
    default:
      return Load<int64_t>(bytes, at);
  }
}

std::string LlmcHeader(int64_t token_bytes, int64_t count, const VocabularyMark& vocabulary,
                       bool is_shard) {
  const LlmcFormat& format =
      *std::ranges::find(kLlmcFormats, token_bytes, &LlmcFormat::token_bytes);
  const LlmcWords words = {.magic = format.magic,
                           .version = format.version,
                           .count = static_cast<int32_t>(count),
                           .is_shard = is_shard ? 1 : 0,
                           .vocabulary_count = vocabulary.count,
                           .vocabulary_digest = vocabulary.digest};
  std::string header(kLlmcHeaderBytes, '\0');
  std::memcpy(header.data(), &words, sizeof(words));
  return header;
}

bool IsLlmcShard(std::string_view file) {
  return VocabularyMarkOf(file) && Load<LlmcWords>(file, 0).is_shard != 0;
}

std::optional<VocabularyMark> VocabularyMarkOf(std::string_view file) {
  if (std::ssize(file) < kLlmcHeaderBytes) return std::nullopt;
  const auto words = Load<LlmcWords>(file, 0);
  if (words.writer != LlmcWords().writer) return std::nullopt;
  return VocabularyMark{words.vocabulary_count, words.vocabulary_digest};
}

}  // namespace weft::trainer
