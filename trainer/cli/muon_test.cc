// Muon under each kind of layout against PyTorch, on the CPU.
#include <string>

#include "absl/strings/str_replace.h"
#include "trainer/testing/oracle.h"

namespace weft::trainer {
namespace {

class MuonOracle : public ::testing::TestWithParam<OracleRun> {};

TEST_P(MuonOracle, MatchesPyTorch) {
  const auto& [name, flags] = GetParam();
  ExpectMatchesPyTorch({name, absl::StrReplaceAll(flags, {{" then", " train.device=cpu then"}}) +
                                  " train.device=cpu"},
                       "trainer/weft");
}

INSTANTIATE_TEST_SUITE_P(
    Layouts, MuonOracle,
    ::testing::Combine(
        ::testing::Values("llama_muon"),
        ::testing::Values(
            "parallel.dp=1", "parallel.tp=3 parallel.sequence_parallel", "parallel.cp=2",
            "parallel.dp=3", "parallel.dp=3 parallel.zero=1", "parallel.dp=3 parallel.zero=2",
            "parallel.dp=3 parallel.zero=3", "parallel.dp=4 parallel.zero=2 parallel.zero_group=2",
            "parallel.dp=2 parallel.tp=2 parallel.pp=2 parallel.schedule=zb-v train.microbatches=2",
            "parallel.dp=2 parallel.tp=4 parallel.pp=2 parallel.zero=3 train.microbatches=2 "
            "parallel.offload=optimizer,parameters,activations",
            "parallel.dp=2 parallel.zero=1 parallel.processes train.stop_after=2 then "
            "parallel.tp=3 train.stop_after=4 then parallel.pp=2 parallel.dp=2 parallel.zero=3")),
    CaseName);

}  // namespace
}  // namespace weft::trainer
