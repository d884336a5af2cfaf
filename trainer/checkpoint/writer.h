// Writing a checkpoint: each rank its own file, and then the first one the manifest.
#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "absl/status/status.h"
#include "trainer/checkpoint/manifest.h"
#include "trainer/checkpoint/peers.h"

namespace weft::trainer {

// The tensors of this process's ranks.
class ShardSource {
 public:
  virtual ~ShardSource() = default;

  // How many ranks this process has. Their numbers are consecutive.
  virtual int ranks() const = 0;
  // Sets `bytes` to those of the rank's pieces from `at` on.
  virtual absl::Status Read(int rank, int64_t at, std::span<char> bytes) = 0;
  // Whether someone is waiting for the reads to end.
  virtual bool awaited() const = 0;
  // Called once the reads have ended.
  virtual void Release() = 0;
};

// Every process calls this, and all get the same result. `manifest` needs no files yet. `path`
// appears only once everything is on the disk, in place of any checkpoint that was there; a failure
// leaves nothing.
absl::Status WriteCheckpoint(std::string path, Manifest manifest, ShardSource& source,
                             const Attachments& attachments, const Peers& peers);

}  // namespace weft::trainer
