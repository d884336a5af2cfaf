// A .pt2 file, as torch.export.save writes it: a zip of JSON and raw tensors. Entries that are
// pickled are never read.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "autograd/base/window.h"
#include "trainer/importer/archive/exported_graph.h"
#include "trainer/importer/archive/zip_archive.h"

namespace weft::trainer {

// What one of the graph's tensor inputs stands for.
struct ExportedInput {
  enum class Kind : uint8_t {
    kArgument,  // Of `forward`.
    kParameter,
    kBuffer,    // One that the state_dict has.
    kConstant,  // Any other buffer, or a tensor that `forward` closes over.
  };

  Kind kind = Kind::kArgument;
  std::string name;         // The argument's, or the tensor's in its module.
  std::string tensor;       // Its name in the graph.
  TensorMeta meta;          // For a stored tensor, as it lies in its entry.
  std::string entry;        // Of the archive. Tied weights share one.
  bool has_values = false;  // False for an argument, and if it was saved without its weights.
};

// Thread-safe.
class ProgramArchive {
 public:
  static absl::StatusOr<ProgramArchive> Open(const std::string& path);

  const ExportedGraph& graph() const { return graph_; }
  const std::vector<ExportedInput>& inputs() const { return inputs_; }
  // The names in the graph of the module's first output, and of the tensors that replace buffers.
  const std::string& first_output() const { return first_output_; }
  const std::map<std::string, std::string>& buffer_updates() const { return buffer_updates_; }

  // One of the `extra_files` of torch.export.save. Null if there is none of that name.
  absl::StatusOr<Json> ReadExtraJson(const std::string& name) const;

  // How many separate storages the example inputs had. 0 if they were not saved.
  int64_t CountExampleStorages() const;

  // Reads `window` of the tensor, seen as having the shape `view`. T is float or double.
  template <typename T>
  absl::Status Read(const ExportedInput& input, ShapeView view, const Window& window,
                    std::span<T> values) const;

 private:
  explicit ProgramArchive(ZipArchive zip) : zip_(std::move(zip)) {}

  absl::Status ReadProgram();
  absl::StatusOr<Json> ReadJson(const std::string& name) const;
  absl::Status AddInputs(const Json& signature);
  absl::Status FindValues(const Json* payload, const std::string& folder,
                          ExportedInput& input) const;
  absl::Status AddOutputs(const Json& signature);

  ZipArchive zip_;
  std::string root_;  // The one folder that holds all entries, with its slash.
  std::string model_;
  ExportedGraph graph_;
  std::vector<ExportedInput> inputs_;
  std::string first_output_;
  std::map<std::string, std::string> buffer_updates_;
};

}  // namespace weft::trainer
