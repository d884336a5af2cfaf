// PyTorch programs. An archive's checksums would stop most changes from reaching its graph, so the
// second target takes the graph's JSON alone, and makes an archive of it.
#include <string>

#include "autograd/base/status.h"
#include "autograd/ir/verifier.h"
#include "glog/logging.h"
#include "miniz.h"
#include "trainer/importer/importer.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

absl::Status FuzzProgramArchive(std::string_view input) {
  WEFT_ASSIGN_OR_RETURN(const TorchProgram program,
                        TorchProgram::Open(FuzzFile("model.pt2", input)));
  CHECK_EQ(Verify(program.graph()), absl::OkStatus());
  return absl::OkStatus();
}

absl::Status FuzzProgramGraph(std::string_view input) {
  mz_zip_archive zip{};
  CHECK(mz_zip_writer_init_heap(&zip, 0, 0));
  const auto add = [&](const char* name, std::string_view contents) {
    CHECK(mz_zip_writer_add_mem(&zip, name, contents.data(), contents.size(), MZ_NO_COMPRESSION));
  };
  add("a/models/model.json", input);
  add("a/data/weights/model_weights_config.json", "{}");
  add("a/data/constants/model_constants_config.json", "{}");
  void* bytes = nullptr;
  size_t size = 0;
  CHECK(mz_zip_writer_finalize_heap_archive(&zip, &bytes, &size));
  const std::string archive(static_cast<const char*>(bytes), size);
  mz_free(bytes);
  mz_zip_writer_end(&zip);
  return FuzzProgramArchive(archive);
}

const FuzzTarget kFuzzProgramArchive("program_archive", FuzzProgramArchive);
const FuzzTarget kFuzzProgramGraph("program_graph", FuzzProgramGraph);

}  // namespace
}  // namespace weft::trainer
