#include "trainer/planner/search/layout_record.h"

#include <cstdint>
#include <string>

#include "autograd/testing/status_matchers.h"
#include "trainer/io/json.h"
#include "trainer/machine/known.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::HasSubstr;
using ::testing::StartsWith;

class LayoutRecord : public ::testing::Test {
 protected:
  LayoutRecord() {
    folder_.Write("model/config.json", R"({"model_type": "llama", "vocab_size": 64,
        "hidden_size": 256, "intermediate_size": 512, "num_hidden_layers": 2,
        "num_attention_heads": 4})");
    config_.model.path = folder_.Path("model");
    config_.output.dir = folder_.path();
    config_.train.batch = 4;
    config_.parallel.auto_ranks = 1;
  }

  // Keeps the record as a run would, and returns what was said.
  std::string Launch(int64_t free_bytes, std::string_view version = "1") {
    Machine available = machine_;
    available.memory_bytes = free_bytes;
    std::string said;
    record_ = RecallOrSearch({config_, machine_, available, version}, [&](std::string_view text) {
                said += text;
              }).value();
    folder_.Write("weft-layout.json", record_);
    return said;
  }

  ScratchFolder folder_;
  RunConfig config_;
  Machine machine_ = FindMachine("cpu").value();
  std::string record_;
};

constexpr char kRecalled[] = "the layout is the one chosen earlier";

TEST_F(LayoutRecord, FreeMemoryMattersOnlyIfItWouldChangeTheChoice) {
  Launch(1 << 30);
  const int64_t peak = *ParseJson(record_)->Find("peak_bytes")->integer();
  EXPECT_THAT(Launch(int64_t{8} << 30), StartsWith(kRecalled));
  EXPECT_THAT(Launch(peak), StartsWith(kRecalled));
  const int64_t scarce = 24 << 20;
  ASSERT_LT(scarce, peak);
  EXPECT_THAT(Launch(scarce), HasSubstr("does not fit in the memory that is free"));
  EXPECT_THAT(Launch(scarce + scarce / 10), StartsWith(kRecalled));
  EXPECT_THAT(Launch(1 << 30), HasSubstr("much more memory is free"));
}

TEST_F(LayoutRecord, AnotherMachineOrWeftSearchesAgain) {
  Launch(1 << 30);
  machine_.compute.bytes_per_s *= 2;
  EXPECT_THAT(Launch(1 << 30), HasSubstr("again: the machine was"));
  EXPECT_THAT(Launch(1 << 30, "2"), HasSubstr(R"(again: Weft was "1" and is now "2")"));
  EXPECT_THAT(Launch(1 << 30, "2"), StartsWith(kRecalled));
}

TEST_F(LayoutRecord, TrainingOtherWeightsSearchesAgain) {
  Launch(1 << 30);
  config_.model.freeze = {"*.layers.0.*"};
  EXPECT_THAT(Launch(1 << 30), HasSubstr(R"(again: what is trained was "21 tensors)"));
  config_.model.freeze = {"*.layers.1.*"};
  EXPECT_THAT(Launch(1 << 30), HasSubstr(R"(again: what is trained was "12 tensors)"));
  config_.model.freeze = {};
  config_.lora.rank = 2;
  Launch(1 << 30);
  config_.lora.also_train = {"lm_head"};
  EXPECT_THAT(Launch(1 << 30), HasSubstr("again: what is trained was"));
}

}  // namespace
}  // namespace weft::trainer
