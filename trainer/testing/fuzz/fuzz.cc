#include "trainer/testing/fuzz/fuzz.h"

#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <fstream>
#include <map>

#include "glog/logging.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"

namespace weft::trainer {
namespace {

struct TemporaryFolder {
  TemporaryFolder() {
    const char* parent = std::getenv("TEST_TMPDIR");
    path = PartialPath(JoinPath(parent == nullptr ? "/tmp" : parent, "weft-fuzz"));
    CHECK(CreateFolder(path).ok());
  }
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;
  ~TemporaryFolder() { RemovePath(path).IgnoreError(); }

  std::string path;
};

auto& Targets() {
  static std::map<std::string_view, absl::Status (*)(std::string_view)> targets;
  return targets;
}

}  // namespace

FuzzTarget::FuzzTarget(std::string_view name, absl::Status (*fuzz)(std::string_view input)) {
  Targets()[name] = fuzz;
}

absl::Status RunFuzzCase(std::string_view target, std::string_view input) {
  CHECK(Targets().contains(target)) << "there is no fuzz target " << target;
  absl::Status status = Targets()[target](input);
  CHECK(status.ok() || absl::IsInvalidArgument(status) || absl::IsNotFound(status)) << status;
  return status;
}

std::string FuzzFile(std::string_view name, std::string_view contents) {
  static const TemporaryFolder kFolder;
  std::string path = JoinPath(kFolder.path, name);
  // WriteFile, or overwriting, would wait for the disk.
  CHECK(RemovePath(path).ok());
  CHECK(std::ofstream(path, std::ios::binary) << contents << std::flush);
  return path;
}

}  // namespace weft::trainer

// NOLINTNEXTLINE(readability-identifier-naming): libFuzzer's name.
extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  static const char* const kTarget = CHECK_NOTNULL(std::getenv("WEFT_FUZZ_TARGET"));
  weft::trainer::RunFuzzCase(kTarget, {reinterpret_cast<const char*>(data), size}).IgnoreError();
  return 0;
}
