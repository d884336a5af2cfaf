#include "trainer/data/readers/data_text.h"

#include "autograd/base/status.h"
#include "trainer/data/readers/unpacker.h"
#include "trainer/io/text.h"

namespace weft::trainer {
namespace {

constexpr size_t kBlockBytes = size_t{1} << 20;

absl::StatusOr<std::string> Decode(TextDecoder& decoder, std::string_view bytes,
                                   const std::string& path) {
  absl::StatusOr<std::string> text = decoder.Decode(bytes);
  if (text.ok()) return text;
  return InvalidArgument(path, ": ", text.status().message(),
                         R"(. If it is text, set data.encoding, as to "windows-1252" or )",
                         R"("utf-16le"; if it is compressed, use gzip or zstd)");
}

// Unpacking is much faster than tokenizing, so a first pass finds a damaged or oversized file
// before any time is spent on it, and before its damage can be mistaken for a bad row.
absl::Status CheckUnpacks(const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(Unpacker file, Unpacker::Open(path, kBlockBytes));
  for (bool more = file.is_compressed(); more;) {
    WEFT_ASSIGN_OR_RETURN(const std::string_view bytes, file.Next());
    more = !bytes.empty();
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadTextBlocks(const std::string& path, const std::string& encoding, TextSink sink,
                            ReadProgress* progress) {
  WEFT_RETURN_IF_ERROR(CheckUnpacks(path));
  WEFT_ASSIGN_OR_RETURN(Unpacker file, Unpacker::Open(path, kBlockBytes));
  TextDecoder decoder(encoding);
  for (bool more = true; more;) {
    WEFT_ASSIGN_OR_RETURN(const std::string_view bytes, file.Next());
    WEFT_ASSIGN_OR_RETURN(const std::string text, Decode(decoder, bytes, path));
    if (progress != nullptr) *progress = file.share_read();
    if (!text.empty()) WEFT_RETURN_IF_ERROR(sink(text));
    more = !bytes.empty();
  }
  return absl::OkStatus();
}

absl::StatusOr<std::string> ReadTextStart(const std::string& path, const std::string& encoding,
                                          size_t bytes) {
  WEFT_ASSIGN_OR_RETURN(Unpacker file, Unpacker::Open(path, bytes));
  WEFT_ASSIGN_OR_RETURN(const std::string_view start, file.Next());
  TextDecoder decoder(encoding);
  absl::StatusOr<std::string> text = Decode(decoder, start, path);
  if (!text.ok()) WEFT_RETURN_IF_ERROR(CheckUnpacks(path));
  return text;
}

}  // namespace weft::trainer
