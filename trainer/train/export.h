// Writes a checkpoint's weights as a Hugging Face folder. Only a LoRA checkpoint needs the model
// that its run began with, and then only for merging.
#pragma once

#include <cstdint>
#include <optional>
#include <ostream>
#include <string>

#include "absl/status/status.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/models/folder/model_export.h"

namespace weft::trainer {

struct ExportRequest {
  // Unless `force` is set, it must be new, empty or an earlier export, and not the run's base.
  std::string path;
  bool force = false;
  // As output.dtype. Empty: the run's.
  std::string dtype;
  int64_t max_shard_bytes = kMaxShardBytes;
  // With LoRA: write the adapter to `path`. Otherwise the merged model goes there, and the adapter
  // into adapter/ inside it.
  bool adapter_only = false;
  // With LoRA: the base's folder or hub name, if it has moved.
  std::string base;
};

// Says on `out` what it wrote. Holds only a few rows of the model at a time.
absl::Status ExportCheckpoint(const Checkpoint& checkpoint, const ExportRequest& request,
                              std::ostream& out);

}  // namespace weft::trainer
