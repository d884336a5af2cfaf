// A checkpoint's manifest, which must print as what parses again.
#include "trainer/checkpoint/manifest.h"

#include <cstdint>
#include <string>

#include "absl/crc/crc32c.h"
#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "glog/logging.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzManifest(std::string_view input) {
  // No mutation would get past the checksum, so the input is what follows the line that holds it.
  const std::string text =
      absl::StrCat(R"({"format": "weft-checkpoint", "version": 1, "crc32c": )",
                   static_cast<uint32_t>(absl::ComputeCrc32c(input)), ",\n", input);
  const absl::StatusOr<Manifest> manifest = ParseManifest(text);
  if (absl::IsDataLoss(manifest.status())) return InvalidArgument(manifest.status().message());
  WEFT_RETURN_IF_ERROR(manifest.status());
  CHECK_EQ(ParseManifest(ManifestToText(*manifest)).status(), absl::OkStatus());
  return absl::OkStatus();
}

const FuzzTarget kFuzzManifest("manifest", FuzzManifest);

}  // namespace
}  // namespace weft::trainer
