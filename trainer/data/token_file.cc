#include "trainer/data/token_file.h"

#include <algorithm>

#include "autograd/base/status.h"
#include "trainer/data/digest.h"

namespace weft::trainer {

absl::StatusOr<TokenFile> TokenFile::OpenBinary(const std::string& path, TokenType type,
                                                int64_t vocab_size) {
  WEFT_ASSIGN_OR_RETURN(const MappedFile file, MappedFile::Open(path));
  const absl::StatusOr<TokenLayout> layout =
      DetectTokenLayout(path, file.bytes(), type, vocab_size);
  WEFT_RETURN_IF_ERROR(WithContext(layout.status(), path));
  file.Evict(file.bytes());
  return TokenFile(path, TokenBytes(file, file.bytes().size()), *layout, /*is_binary=*/true);
}

std::string_view TokenFile::BytesOf(int64_t first, int64_t count) const {
  return storage_.bytes().substr(layout_.header_bytes + (first * layout_.token_bytes),
                                 count * layout_.token_bytes);
}

uint64_t TokenFile::Fingerprint() const {
  constexpr int64_t kBlockTokens = 1 << 20;
  constexpr int64_t kSamples = 64;
  constexpr int64_t kSampleTokens = 1024;
  Digest digest;
  const auto add = [&](int64_t first, int64_t count) {
    const std::string_view part = BytesOf(first, count);
    for (int64_t i = 0; i < count; ++i) digest.Add(LoadToken(part, i, layout_));
    storage_.Evict(part);
  };
  if (size() > kBlockTokens && is_binary_) {
    for (int64_t i = 0; i < kSamples; ++i) {
      add(i * (size() - kSampleTokens) / (kSamples - 1), kSampleTokens);
    }
  } else {
    for (int64_t first = 0; first < size(); first += kBlockTokens) {
      add(first, std::min(size() - first, kBlockTokens));
    }
  }
  digest.Add(size());
  return digest.value();
}

absl::Status TokenFile::Read(int64_t first, int64_t vocab_size, std::span<int32_t> tokens) const {
  const std::string_view part = BytesOf(first, std::ssize(tokens));
  for (int64_t i = 0; i < std::ssize(tokens); ++i) {
    const int64_t token = LoadToken(part, i, layout_);
    if (token < 0 || token >= vocab_size) {
      return InvalidArgument(path_, layout_.token_bytes == 1 ? ": byte " : ": position ", first + i,
                             ": ", OutsideVocabulary(token, vocab_size));
    }
    tokens[i] = static_cast<int32_t>(token);
  }
  storage_.Evict(part);
  return absl::OkStatus();
}

TokenStream::TokenStream(std::vector<TokenFile> files, int64_t seq_len, int64_t vocab_size)
    : files_(std::move(files)), seq_len_(seq_len), vocab_size_(vocab_size) {
  for (const TokenFile& file : files_) starts_.push_back(starts_.back() + file.size());
}

uint64_t TokenStream::Fingerprint() const {
  Digest digest;
  for (const TokenFile& file : files_) digest.Add(file.Fingerprint());
  return digest.value();
}

absl::Status TokenStream::Read(int64_t index, std::span<int32_t> inputs,
                               std::span<int32_t> targets) const {
  std::vector<int32_t> tokens(seq_len_ + 1);
  WEFT_RETURN_IF_ERROR(ReadTokens(index * seq_len_, tokens));
  std::copy(tokens.begin(), tokens.end() - 1, inputs.begin());
  std::copy(tokens.begin() + 1, tokens.end(), targets.begin());
  return absl::OkStatus();
}

absl::Status TokenStream::ReadTokens(int64_t first, std::span<int32_t> tokens) const {
  while (!tokens.empty()) {
    const size_t file = std::ranges::upper_bound(starts_, first) - starts_.begin() - 1;
    const int64_t count = std::min(std::ssize(tokens), starts_[file + 1] - first);
    WEFT_RETURN_IF_ERROR(
        files_[file].Read(first - starts_[file], vocab_size_, tokens.first(count)));
    tokens = tokens.subspan(count);
    first += count;
  }
  return absl::OkStatus();
}

}  // namespace weft::trainer
