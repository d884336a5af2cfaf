// Reads any window of a checkpoint's tensors, whichever layout wrote it.
#pragma once

#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/window.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/peers.h"

namespace weft {

namespace trainer {
class InputFile;
}

// Thread-safe. It holds the ranks' files open, so that they can be read while a live run prunes
// them, unless there are more than 256 or more than a quarter of the limit on open files.
class Checkpoint {
 public:
  // Every process calls this, and between them they check each file against the manifest. Damage
  // is kDataLoss, and names the file.
  static absl::StatusOr<Checkpoint> Open(const std::string& path, const Peers& peers = Peers());

  const std::string& path() const { return path_; }
  const Manifest& manifest() const { return manifest_; }

  // Reads just `window` of a tensor, as it is stored, into `elements`.
  absl::Status Read(std::string_view name, const Window& window, void* elements) const;

  absl::StatusOr<std::string> Attachment(std::string_view name) const;

 private:
  Checkpoint(std::string path, Manifest manifest)
      : path_(std::move(path)), manifest_(std::move(manifest)) {}

  absl::StatusOr<std::shared_ptr<const trainer::InputFile>> Shard(int rank) const;

  std::string path_;
  Manifest manifest_;
  std::vector<std::shared_ptr<const trainer::InputFile>> held_;
};

}  // namespace weft
