// Token files of every kind.
#include "trainer/data/token_file.h"

#include <cstdint>
#include <string>
#include <vector>

#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzTokenFile(std::string_view input) {
  // What starts as an index is taken as one, of sixteen bytes of tokens.
  const bool is_index = input.starts_with("MMID");
  if (is_index) FuzzFile("megatron.idx", input);
  const std::string path =
      is_index ? FuzzFile("megatron.bin", std::string(16, '\0')) : FuzzFile("tokens.bin", input);
  const auto open = [&] { return TokenFile::OpenBinary(path, TokenType::kAuto, 100'000); };
  WEFT_ASSIGN_OR_RETURN(const TokenFile file, open());
  CHECK_EQ(file.Fingerprint(), open()->Fingerprint());
  std::vector<int32_t> tokens(file.size());
  WEFT_RETURN_IF_ERROR(file.Read(0, /*vocab_size=*/100'000, tokens));
  for (const int32_t token : tokens) CHECK(token >= 0 && token < 100'000);
  return absl::OkStatus();
}

const FuzzTarget kFuzzTokenFile("token_file", FuzzTokenFile);

}  // namespace
}  // namespace weft::trainer
