#include "trainer/data/text/chunks.h"

#include <sched.h>

#include <algorithm>
#include <atomic>
#include <optional>
#include <string_view>
#include <thread>
#include <utility>
#include <vector>

#include "autograd/base/status.h"
#include "runtime/comm/start_thread.h"
#include "trainer/data/readers/data_text.h"
#include "trainer/data/readers/json_lines.h"

namespace weft::trainer {
namespace {

using Convert = absl::FunctionRef<absl::StatusOr<std::string>(const Chunk&, Encoder&)>;

constexpr size_t kChunkBytes = size_t{128} << 10;
constexpr size_t kMaxChunkBytes = size_t{64} << 20;
constexpr size_t kTextBeforeBytes = 256;
constexpr size_t kBatchBytesPerThread = 16 * kChunkBytes;

size_t ThreadCount() {
  constexpr int kMostThreads = 32;  // More would wait for the one that reads and writes.
  cpu_set_t allowed;
  if (sched_getaffinity(0, sizeof(allowed), &allowed) != 0) return kMostThreads;
  return std::min(CPU_COUNT(&allowed), kMostThreads);
}

// Collects chunks into batches, and converts each batch on all threads.
class Converter {
 public:
  Converter(DataFiles files, const Tokenizer& tokenizer, CutAt cut_at, Convert convert,
            ByteSink sink)
      : files_(files),
        cut_at_(cut_at),
        convert_(convert),
        sink_(sink),
        encoders_(ThreadCount(), Encoder(tokenizer)) {}

  absl::Status Run() {
    for (size_t file = 0; file < files_.size(); ++file) {
      next_ = {.file = file, .text_before = next_.text_before};
      WEFT_RETURN_IF_ERROR(ReadFile());
    }
    return ConvertBatch();
  }

 private:
  absl::Status ReadFile() {
    const DataFile& file = files_[next_.file];
    std::string text;
    ReadProgress progress = 0;
    const auto add_whole_chunks = [&](std::string_view block) {
      text += block;
      next_.progress = progress;
      std::string_view rest = text;
      while (const std::optional<size_t> cut = FindCut(rest)) {
        WEFT_RETURN_IF_ERROR(Add(rest.substr(0, *cut)));
        rest.remove_prefix(*cut);
      }
      text.erase(0, text.size() - rest.size());
      return CheckSize(text);
    };
    WEFT_RETURN_IF_ERROR(cut_at_ == CutAt::kLines ? ReadJsonLines(file, add_whole_chunks, progress)
                                                  : ReadTextBlocks(file.path, file.format.encoding,
                                                                   add_whole_chunks, &progress));
    return text.empty() ? absl::OkStatus() : Add(text);
  }

  std::optional<size_t> FindCut(std::string_view text) {
    if (cut_at_ == CutAt::kWords) return encoders_[0].FindCut(text, kChunkBytes);
    const size_t end = text.find('\n', kChunkBytes);
    return end == std::string_view::npos ? std::nullopt : std::optional(end + 1);
  }

  absl::Status CheckSize(std::string_view chunk) const {
    if (chunk.size() <= kChunkBytes + kMaxChunkBytes) return absl::OkStatus();
    return InvalidArgument(
        files_[next_.file].path, ": ", files_[next_.file].unit(), " ",
        next_.first_line + std::ranges::count(chunk.substr(0, kChunkBytes), '\n'),
        ": goes on for over 64 MiB without ",
        cut_at_ == CutAt::kWords ? "a break between words" : "a line end");
  }

  absl::Status Add(std::string_view text) {
    WEFT_RETURN_IF_ERROR(CheckSize(text));
    batch_.emplace_back(next_).text = text;
    batch_bytes_ += text.size() + sizeof(Chunk);
    next_.first_line += std::ranges::count(text, '\n');
    next_.starts_file = false;
    next_.text_before = text.substr(text.size() - std::min(text.size(), kTextBeforeBytes));
    return batch_bytes_ < encoders_.size() * kBatchBytesPerThread ? absl::OkStatus()
                                                                  : ConvertBatch();
  }

  absl::Status ConvertBatch() {
    std::vector<absl::StatusOr<std::string>> results(batch_.size());
    std::atomic<size_t> taken = 0;
    const auto work = [&](size_t thread) {
      for (size_t i = taken++; i < batch_.size(); i = taken++) {
        results[i] = convert_(batch_[i], encoders_[thread]);
      }
    };
    std::vector<std::thread> helpers;
    for (size_t thread = 1; thread < std::min(encoders_.size(), batch_.size()); ++thread) {
      absl::StatusOr<std::thread> helper = runtime::StartThread([&work, thread] { work(thread); });
      if (!helper.ok()) break;  // The other threads take its share.
      helpers.push_back(*std::move(helper));
    }
    work(0);
    for (std::thread& helper : helpers) helper.join();
    for (size_t i = 0; i < batch_.size(); ++i) {
      WEFT_RETURN_IF_ERROR(WithContext(results[i].status(), files_[batch_[i].file].path));
      WEFT_RETURN_IF_ERROR(sink_(*results[i]));
    }
    batch_.clear();
    batch_bytes_ = 0;
    return absl::OkStatus();
  }

  DataFiles files_;
  CutAt cut_at_;
  Convert convert_;
  ByteSink sink_;
  std::vector<Encoder> encoders_;  // One for each thread.
  Chunk next_;                     // The next chunk's position; its text is not set yet.
  std::vector<Chunk> batch_;
  size_t batch_bytes_ = 0;
};

}  // namespace

absl::Status ConvertChunks(DataFiles files, const Tokenizer& tokenizer, CutAt cut_at,
                           Convert convert, ByteSink sink) {
  return Converter(files, tokenizer, cut_at, convert, sink).Run();
}

}  // namespace weft::trainer
