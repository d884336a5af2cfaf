#include "trainer/hub/digest.h"

#include <algorithm>
#include <array>
#include <memory>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/hub/libraries.h"

namespace weft::trainer::hub {

absl::StatusOr<std::string> DigestOf(const InputFile& file, DigestKind kind) {
  WEFT_ASSIGN_OR_RETURN(const CryptoLibrary crypto, LoadForDownload<CryptoLibrary>());
  const std::unique_ptr<CryptoLibrary::Context, decltype(crypto.free_context)> context(
      crypto.new_context(), crypto.free_context);
  const bool is_git = kind == DigestKind::kGitBlob;
  bool ok = context != nullptr &&
            crypto.start(context.get(), is_git ? crypto.sha1() : crypto.sha256(), nullptr) == 1;
  if (ok && is_git) {
    const std::string header = absl::StrCat("blob ", file.size());
    // Including the terminating zero.
    ok = crypto.update(context.get(), header.c_str(), header.size() + 1) == 1;
  }
  std::string chunk(size_t{1} << 20, '\0');
  for (int64_t at = 0; ok && at < file.size(); at += std::ssize(chunk)) {
    const int64_t size = std::min<int64_t>(std::ssize(chunk), file.size() - at);
    WEFT_RETURN_IF_ERROR(file.Read(at, size, chunk.data()));
    ok = crypto.update(context.get(), chunk.data(), size) == 1;
  }
  std::array<unsigned char, 64> digest{};
  unsigned int size = 0;
  if (!ok || crypto.finish(context.get(), digest.data(), &size) != 1) {
    return absl::InternalError(absl::StrCat(file.path(), ": OpenSSL cannot hash it"));
  }
  return absl::BytesToHexString({reinterpret_cast<const char*>(digest.data()), size});
}

}  // namespace weft::trainer::hub
