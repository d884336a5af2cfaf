#include "trainer/models/program/fingerprint.h"

#include <bit>
#include <span>
#include <vector>

#include "absl/strings/str_cat.h"
#include "autograd/base/status.h"
#include "trainer/data/digest.h"
#include "trainer/engine/initializers.h"
#include "trainer/importer/archive/program_archive.h"

namespace weft::trainer {
namespace {

void AddNumbersOf(const ExportedGraph& graph, Digest& digest) {
  for (const ExportedNode& node : graph.nodes) {
    for (const ExportedArgument& argument : node.arguments) {
      for (const double number : argument.numbers) digest.Add(std::bit_cast<uint64_t>(number));
      if (argument.graph != nullptr) AddNumbersOf(*argument.graph, digest);
    }
  }
}

}  // namespace

// Checkpoints store the result, so the way it is computed must not change.
absl::StatusOr<Json> FingerprintProgram(const TorchProgram& program, const std::string& path) {
  WEFT_ASSIGN_OR_RETURN(const ProgramArchive archive, ProgramArchive::Open(path));
  Digest digest;
  AddNumbersOf(archive.graph(), digest);
  std::string name = "numbers";
  for (const ExportedInput& input : archive.inputs()) {
    const Shape& shape = input.meta.sizes;
    if (input.kind == ExportedInput::Kind::kArgument) name += ShapeToString(shape);
    if (input.kind != ExportedInput::Kind::kConstant || !input.has_values ||
        NumElements(shape) == 0)
      continue;
    for (const Window& rows : InRuns(Window::Whole(shape))) {
      std::vector<float> values(rows.size());
      WEFT_RETURN_IF_ERROR(archive.Read(input, shape, rows, std::span(values)));
      for (const float value : values) digest.Add(std::bit_cast<uint32_t>(value));
    }
  }
  return Json::Object{{"program", absl::StrCat(absl::Hex(program.fingerprint()))},
                      {name, absl::StrCat(absl::Hex(digest.value()))}};
}

}  // namespace weft::trainer
