#include "trainer/data/text/write_tokens.h"

#include <sys/stat.h>

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_replace.h"
#include "autograd/base/status.h"
#include "trainer/data/text/stored_tokens.h"
#include "trainer/data/text/tokenize.h"
#include "trainer/data/token_layout.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

constexpr size_t kMostShards = 100'000;  // So that names of five digits sort in order.

std::string ShardPath(const std::string& path, size_t number) {
  return absl::StrFormat("%s-%05d.bin", WithoutExtension(path), number);
}

// Matches those paths. The folder needs no escapes, since a name that exists is never a pattern.
std::string ShardPattern(std::string_view path) {
  const std::string_view name = FileNameOf(path);
  const std::string stem = absl::StrReplaceAll(
      WithoutExtension(name), {{"[", "[[]"}, {"*", "[*]"}, {"?", "[?]"}, {"\\", "\\\\"}});
  path.remove_suffix(name.size());
  return absl::StrCat(path, stem, "-[0-9][0-9][0-9][0-9][0-9].bin");
}

// Tokens reveal their text, so the token file's permissions are those that all its sources share.
int ModeOfTokens(DataFiles files) {
  int mode = 0666;
  for (const DataFile& file : files) {
    if (struct stat info{}; stat(file.path.c_str(), &info) == 0) mode &= info.st_mode | 0600;
  }
  return mode;
}

absl::Status CheckMayWrite(const std::string& path) {
  if (const std::string index = absl::StrCat(WithoutExtension(path), ".idx"); PathExists(index))
    return InvalidArgument(path, ": would be read as Megatron's, because of ", index);
  return CheckReplaceable(
      path, [](std::string_view contents) { return VocabularyMarkOf(contents).has_value(); });
}

// A shard says so in its header, which tells it from a whole file that a user gave
// the same kind of name.
bool IsShard(const std::string& path) {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path);
  return file.ok() && IsLlmcShard(file->bytes());
}

// Writes the files under temporary names, since their real ones depend on how many there are.
class ShardWriter {
 public:
  ShardWriter(std::string path, int mode, const TextFormat& format, int64_t tokens_per_file)
      : path_(std::move(path)), mode_(mode), format_(format), tokens_per_file_(tokens_per_file) {}
  ShardWriter(const ShardWriter&) = delete;
  ShardWriter& operator=(const ShardWriter&) = delete;
  ~ShardWriter() {
    for (const std::string& partial : partials_) RemovePath(partial).IgnoreError();
  }

  absl::Status Append(std::string_view bytes) {
    const int64_t token_bytes = BytesPerToken(format_.vocab_size);
    while (!bytes.empty()) {
      if (!file_ || count_ == tokens_per_file_) WEFT_RETURN_IF_ERROR(StartFile());
      std::vector<int32_t> tokens(
          std::min(std::ssize(bytes) / token_bytes, tokens_per_file_ - count_));
      LoadTokens(bytes, token_bytes, tokens);
      id_count_ = std::max(id_count_, std::ranges::max(tokens) + 1);
      WEFT_RETURN_IF_ERROR(file_->Append(bytes.substr(0, tokens.size() * token_bytes)));
      bytes.remove_prefix(tokens.size() * token_bytes);
      count_ += std::ssize(tokens);
      total_ += std::ssize(tokens);
    }
    return absl::OkStatus();
  }

  int64_t total() const { return total_; }

  absl::StatusOr<WrittenTokens> Finish() {
    const bool is_sharded = partials_.size() > 1;
    WEFT_RETURN_IF_ERROR(EndFile(is_sharded));
    for (size_t i = 0; i < partials_.size(); ++i)
      WEFT_RETURN_IF_ERROR(Rename(partials_[i], is_sharded ? ShardPath(path_, i) : path_));
    // What an earlier corpus left under these names would be trained on with the new one.
    if (is_sharded) WEFT_RETURN_IF_ERROR(RemovePath(path_));
    for (size_t i = is_sharded ? partials_.size() : 0; IsShard(ShardPath(path_, i)); ++i)
      WEFT_RETURN_IF_ERROR(RemovePath(ShardPath(path_, i)));
    return WrittenTokens{total_, std::ssize(partials_), is_sharded ? ShardPattern(path_) : path_};
  }

 private:
  absl::Status StartFile() {
    if (partials_.size() == kMostShards)
      return InvalidArgument("over ", kMostShards, " files are needed; raise --tokens_per_file");
    if (file_) {
      WEFT_RETURN_IF_ERROR(EndFile(/*is_shard=*/true));
      WEFT_RETURN_IF_ERROR(CheckMayWriteShard(partials_.size()));
    }
    WEFT_ASSIGN_OR_RETURN(AtomicFile file,
                          AtomicFile::Create(partials_.emplace_back(PartialPath(path_)), mode_));
    file_.emplace(std::move(file));
    count_ = id_count_ = 0;
    // The header counts the tokens, so it is filled in last.
    return file_->Append(std::string(kLlmcHeaderBytes, '\0'));
  }

  absl::Status EndFile(bool is_shard) {
    if (is_shard && partials_.size() == 1) WEFT_RETURN_IF_ERROR(CheckMayWriteShard(0));
    const VocabularyMark mark = {id_count_, format_.tokenizer->VocabularyDigest(id_count_)};
    WEFT_RETURN_IF_ERROR(
        file_->Overwrite(0, LlmcHeader(BytesPerToken(format_.vocab_size), count_, mark, is_shard)));
    return file_->Commit();
  }

  absl::Status CheckMayWriteShard(size_t number) const {
    const std::string path = ShardPath(path_, number);
    if (!PathExists(path) || IsShard(path)) return CheckMayWrite(path);
    return InvalidArgument(path, ": exists, and is not part of an earlier ", FileNameOf(path_),
                           "; remove it or choose another name");
  }

  std::string path_;
  int mode_;
  const TextFormat& format_;
  int64_t tokens_per_file_;
  std::vector<std::string> partials_;
  int64_t total_ = 0;
  // Of the file being written.
  std::optional<AtomicFile> file_;
  int64_t count_ = 0;
  int32_t id_count_ = 0;  // One more than its largest id.
};

}  // namespace

absl::StatusOr<WrittenTokens> WriteTokenFiles(DataFiles files, const TextFormat& format,
                                              const std::string& path, int64_t tokens_per_file,
                                              TokenizingProgress& progress) {
  WEFT_RETURN_IF_ERROR(format.tokenizer.status());
  WEFT_RETURN_IF_ERROR(CheckMayWrite(path));
  ShardWriter writer(path, ModeOfTokens(files), format, tokens_per_file);
  WEFT_RETURN_IF_ERROR(TokenizeDocuments(
      files, format, [&](std::string_view bytes) { return writer.Append(bytes); }, progress));
  if (writer.total() == 0)
    return InvalidArgument(files.front().path, ": there is no text to tokenize");
  return writer.Finish();
}

}  // namespace weft::trainer
