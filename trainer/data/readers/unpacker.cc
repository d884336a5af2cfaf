#include "trainer/data/readers/unpacker.h"

#define ZLIB_CONST
#include <zlib.h>
#include <zstd.h>

#include <algorithm>
#include <span>
#include <utility>

#include "autograd/base/status.h"

namespace weft::trainer {

class Unpacker::Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  Codec& operator=(const Codec&) = delete;
  virtual ~Codec() = default;

  // Takes bytes from the front of `in`, and fills the front of `out`, which shrinks by as many.
  virtual absl::Status Step(std::string_view& in, std::span<char>& out) = 0;
  // For UnpackLimit.
  virtual int64_t max_ratio() const = 0;

  // Whether the last step ended a member or a frame. A file may hold several, as `cat` makes it.
  bool is_at_boundary() const { return is_at_boundary_; }

 protected:
  bool is_at_boundary_ = false;
};

namespace {

class Gzip final : public Unpacker::Codec {
 public:
  Gzip() { inflateInit2(&stream_, MAX_WBITS + 16); }  // 16 asks for gzip's header and checksum.
  ~Gzip() override { inflateEnd(&stream_); }

  absl::Status Step(std::string_view& in, std::span<char>& out) override {
    if (is_at_boundary_) inflateReset(&stream_);
    const size_t offered = std::min(in.size(), size_t{1} << 30);
    stream_.next_in = reinterpret_cast<const Bytef*>(in.data());
    stream_.avail_in = offered;
    stream_.next_out = reinterpret_cast<Bytef*>(out.data());
    stream_.avail_out = out.size();
    const int result = inflate(&stream_, Z_NO_FLUSH);
    in.remove_prefix(offered - stream_.avail_in);
    out = out.last(stream_.avail_out);
    is_at_boundary_ = result == Z_STREAM_END;
    // Block devices pad a file with zeros, which gzip ignores.
    if (is_at_boundary_ && in.find_first_not_of('\0') == in.npos) in.remove_prefix(in.size());
    if (result == Z_OK || result == Z_STREAM_END || result == Z_BUF_ERROR) return absl::OkStatus();
    return InvalidArgument("is a corrupt gzip file: ", stream_.msg ? stream_.msg : zError(result));
  }

  int64_t max_ratio() const override { return 200; }  // The format allows about 1,030.

 private:
  z_stream stream_{};
};

class Zstd final : public Unpacker::Codec {
 public:
  // Large corpora are often packed with `zstd --long=31`.
  Zstd() { ZSTD_DCtx_setParameter(context_, ZSTD_d_windowLogMax, 31); }
  ~Zstd() override { ZSTD_freeDCtx(context_); }

  absl::Status Step(std::string_view& in, std::span<char>& out) override {
    ZSTD_inBuffer input = {in.data(), in.size(), 0};
    ZSTD_outBuffer output = {out.data(), out.size(), 0};
    const size_t result = ZSTD_decompressStream(context_, &output, &input);
    in.remove_prefix(input.pos);
    out = out.subspan(output.pos);
    is_at_boundary_ = result == 0;
    if (!ZSTD_isError(result)) return absl::OkStatus();
    return InvalidArgument("is a corrupt zstd file: ", ZSTD_getErrorName(result));
  }

  int64_t max_ratio() const override { return 1000; }

 private:
  ZSTD_DCtx* context_ = ZSTD_createDCtx();
};

std::shared_ptr<Unpacker::Codec> CodecOf(std::string_view bytes) {
  if (bytes.starts_with("\x1F\x8B")) return std::make_shared<Gzip>();
  // The second is a skippable frame, with which pzstd starts a file.
  if (bytes.starts_with("\x28\xB5\x2F\xFD") || bytes.starts_with("\x50\x2A\x4D\x18"))
    return std::make_shared<Zstd>();
  return nullptr;
}

}  // namespace

absl::Status UnpackLimit::Check(int64_t unpacked_bytes) const {
  if (unpacked_bytes <= bytes()) return absl::OkStatus();
  return InvalidArgument("unpacks past the limit of 512 MiB plus ", ratio_, " times its ",
                         file_bytes_, " bytes; if that is meant, save it as plain text or JSONL");
}

Unpacker::Unpacker(std::string path, MappedFile file, size_t block_bytes)
    : path_(std::move(path)),
      file_(std::move(file)),
      block_bytes_(block_bytes),
      rest_(file_.bytes()),
      codec_(CodecOf(rest_)) {}

absl::StatusOr<Unpacker> Unpacker::Open(const std::string& path, size_t block_bytes) {
  WEFT_ASSIGN_OR_RETURN(MappedFile file, MappedFile::Open(path));
  return Unpacker(path, std::move(file), block_bytes);
}

double Unpacker::share_read() const {
  return rest_.empty() ? 1 : 1 - (static_cast<double>(rest_.size()) / file_.bytes().size());
}

absl::StatusOr<std::string_view> Unpacker::Next() {
  const size_t taken = file_.bytes().size() - rest_.size();
  file_.Evict(file_.bytes().substr(evicted_, taken - evicted_));
  evicted_ = taken;
  if (is_compressed()) {
    absl::StatusOr<std::string_view> block = Decompress();
    WEFT_RETURN_IF_ERROR(WithContext(block.status(), path_));
    return block;
  }
  const std::string_view block = rest_.substr(0, block_bytes_);
  rest_.remove_prefix(block.size());
  return block;
}

absl::StatusOr<std::string_view> Unpacker::Decompress() {
  block_.resize(block_bytes_);
  std::span<char> room = block_;
  while (!room.empty() && !(rest_.empty() && codec_->is_at_boundary())) {
    WEFT_RETURN_IF_ERROR(codec_->Step(rest_, room));
    if (rest_.empty() && !room.empty() && !codec_->is_at_boundary())
      return InvalidArgument("is cut off: it ends in the middle of its compressed data");
  }
  const std::string_view block(block_.data(), block_.size() - room.size());
  unpacked_bytes_ += std::ssize(block);
  WEFT_RETURN_IF_ERROR(
      UnpackLimit(std::ssize(file_.bytes()), codec_->max_ratio()).Check(unpacked_bytes_));
  return block;
}

}  // namespace weft::trainer
