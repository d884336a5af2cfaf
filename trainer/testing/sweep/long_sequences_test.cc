// Planned memory grows no faster than the sequence length, for the benchmarks' models.
#include <string>

#include "absl/strings/str_cat.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

int64_t PeakBytes(const Json& workload, int64_t stretch, const std::string& layout) {
  const int64_t seq_len = stretch * *workload.Find("seq_len")->integer();
  Json config = *workload.Find("config");
  config.Set("max_position_embeddings", seq_len);
  const ScratchFolder folder;
  folder.Write("model/config.json", config.Dump());
  const Outcome plan =
      RunWeft({"plan", folder.Write("run.toml", "model.path = 'model'"), "--json", "--machine=cpu",
               layout, "--train.memory_limit=1000GiB", absl::StrCat("--train.seq_len=", seq_len),
               "--train.batch=" + workload.Find("batch")->Dump(),
               "--train.microbatches=" + workload.Find("microbatches")->Dump()});
  EXPECT_EQ(plan.exit_status, 0) << plan.err;
  return *ParseJson(plan.out).value().Find("peak_bytes")->integer();
}

// At the benchmarks' own lengths the weights would hide a term that grows with the square. At a
// hundred times those they cannot.
TEST(LongSequences, TenTimesTheLengthTakesAtMostTenTimesTheMemory) {
  ASSERT_OK_AND_ASSIGN(const Json workloads, ReadJsonObject("benchmarks/workloads.json"));
  for (const auto& [name, workload] : *workloads.object()) {
    for (const std::string layout : {"--parallel.dp=1", "--parallel.dp=2", "--parallel.tp=2",
                                     "--parallel.cp=2", "--parallel.pp=2"}) {
      const int64_t tenfold = PeakBytes(workload, 10, layout);
      EXPECT_LE(tenfold, 10 * PeakBytes(workload, 1, layout)) << name << " " << layout;
      EXPECT_LE(PeakBytes(workload, 100, layout), 10 * tenfold) << name << " " << layout;
    }
  }
}

}  // namespace
}  // namespace weft::trainer
