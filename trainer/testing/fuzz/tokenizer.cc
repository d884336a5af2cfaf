// tokenizer.json, which must then encode a text.
#include "trainer/data/tokenizer/tokenizer.h"

#include <string>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/io/path.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzTokenizer(std::string_view input) {
  const std::string folder(FolderOf(FuzzFile("tokenizer.json", input)));
  WEFT_ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Open(folder));
  WEFT_ASSIGN_OR_RETURN(const auto ids,
                        Encoder(tokenizer).Encode("It's the 12  e\u0301😀<|endoftext|>\n"));
  for (const int32_t id : ids) {
    CHECK(id >= 0 && id < tokenizer.size());
    CHECK(tokenizer.Decode(id).ends_with(tokenizer.DecodeFirst(id)));
  }
  return absl::OkStatus();
}

const FuzzTarget kFuzzTokenizer("tokenizer", FuzzTokenizer);

}  // namespace
}  // namespace weft::trainer
