// Runs each fuzz target on its seeds, and on every beginning of each. Seeds whose names start with
// "bad" must be refused, and the others accepted.
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "gtest/gtest.h"
#include "trainer/io/file.h"
#include "trainer/io/path.h"
#include "trainer/testing/fuzz/fuzz.h"

namespace weft::trainer {
namespace {

constexpr char kSeeds[] = "trainer/testing/fuzz/seeds";

using Replay = ::testing::TestWithParam<std::string>;

TEST_P(Replay, AcceptsGoodSeedsAndRefusesBadOnes) {
  const std::string folder = JoinPath(kSeeds, GetParam());
  const std::vector<std::string> names = ListFolder(folder).value();
  ASSERT_FALSE(names.empty());
  for (const std::string& name : names) {
    const MappedFile seed = MappedFile::Open(JoinPath(folder, name)).value();
    const absl::Status status = RunFuzzCase(GetParam(), seed.bytes());
    EXPECT_NE(status.ok(), name.starts_with("bad")) << name << ": " << status;
    for (size_t size = 0; size < seed.bytes().size(); ++size)
      RunFuzzCase(GetParam(), std::string(seed.bytes().substr(0, size))).IgnoreError();
  }
}

INSTANTIATE_TEST_SUITE_P(Targets, Replay, ::testing::ValuesIn(ListFolder(kSeeds).value()),
                         [](const auto& target) { return target.param; });

}  // namespace
}  // namespace weft::trainer
