// Where a program's first weights come from: the files that model.weights names, and the program
// itself for whatever those lack.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "trainer/importer/importer.h"
#include "trainer/io/safetensors.h"

namespace weft::trainer {

// Thread-safe.
class ProgramWeightSource {
 public:
  // `path` is a model's folder, a .safetensors file, or empty. Fails unless every weight has
  // values.
  static absl::StatusOr<ProgramWeightSource> Open(const TorchProgram& program,
                                                  const std::string& path);

  absl::Status Read(const Value& weight, const Window& window, std::span<float> values) const;

  // Absent for a weight that is not in the files.
  std::optional<StoredType> TypeInFiles(const std::string& name) const;
  // The weights that the files lack, if there are files.
  const std::vector<std::string>& kept_from_program() const { return kept_from_program_; }

 private:
  std::optional<std::string> FindInFiles(const ProgramWeight& weight,
                                         std::string_view wrapper) const;
  std::string FindWrapper(std::span<const ProgramWeight> weights) const;

  Initializer from_program_;
  std::optional<SafetensorsReader> files_;
  std::map<std::string, std::string, std::less<>> name_in_files_;
  std::vector<std::string> kept_from_program_;
};

}  // namespace weft::trainer
