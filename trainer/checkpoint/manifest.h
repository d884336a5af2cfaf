// What a checkpoint holds, and where. docs/checkpoints.md describes the stored form.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "autograd/base/types.h"
#include "autograd/base/window.h"

namespace weft {

inline constexpr std::string_view kManifestFile = "manifest.json";

// A box of a tensor, dense and row-major.
struct Piece {
  int rank;    // Whose file has it.
  int64_t at;  // In bytes, from the end of that file's header.
  Window window;
};

struct StoredTensor {
  TensorType type;
  bool is_parameter = false;
  std::vector<Piece> pieces;  // Together they hold each element once.
};

struct StoredFile {
  std::string name;
  int64_t bytes = 0;
  uint32_t crc32c = 0;
};

// The caller's own files, by their paths inside the checkpoint.
using Attachments = std::map<std::string, std::string, std::less<>>;

struct Manifest {
  int64_t steps = 0;
  int64_t updates = 0;
  std::map<std::string, StoredTensor, std::less<>> tensors;
  std::vector<StoredFile> shards;  // By rank.
  std::vector<StoredFile> attachments;
  std::string name;  // Of the folder that it was saved as. May be empty.
  // For a parameter that was frozen at first, how many of `updates` it did not take.
  std::map<std::string, int64_t> missed_updates;
};

std::string ManifestToText(const Manifest& manifest);

// Fails with kDataLoss if the text is damaged, and with kInvalidArgument if a later Weft wrote it.
absl::StatusOr<Manifest> ParseManifest(std::string_view text);

// Whether `name` is a relative path that stays inside its folder.
bool IsInnerPath(std::string_view name);

}  // namespace weft
