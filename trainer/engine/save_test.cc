// Saving and restoring, for a graph that is no language model.
#include <sys/resource.h>

#include <cmath>
#include <csignal>
#include <limits>
#include <map>
#include <string>
#include <thread>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "autograd/ops/ops.h"
#include "autograd/testing/status_matchers.h"
#include "runtime/comm/threads.h"
#include "trainer/checkpoint/checkpoint.h"
#include "trainer/checkpoint/disk.h"
#include "trainer/checkpoint/shares.h"
#include "trainer/engine/engine.h"
#include "trainer/io/checksum.h"
#include "trainer/io/safetensors.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::ElementsAre;

constexpr int64_t kOddRows = 6;
constexpr int64_t kOddWidth = 289;  // Odd, and large enough for work to move into the next step.

std::string BytesIn(const std::string& path) {
  return std::string(MappedFile::Open(path)->bytes());
}

// Runs `work` as each of `count` processes would.
void AsProcesses(int count, const std::function<void(Communicator*)>& work) {
  const auto communicators = CreateThreadCommunicators(count, absl::Seconds(60));
  std::vector<std::thread> threads;
  threads.reserve(count);
  for (const auto& communicator : communicators) threads.emplace_back(work, communicator.get());
  for (std::thread& thread : threads) thread.join();
}

class Saving : public ::testing::Test {
 protected:
  using State = std::map<std::string, std::pair<std::vector<float>, std::vector<int32_t>>>;

  Saving() {
    const Tensor input = b_.Input("x", F32({kOddRows, kOddWidth}));
    Tensor x = input;
    for (const char* name : {"w1", "w2", "w3"})
      x = Dropout(Tanh(MatMul(x, b_.Parameter(name, F32({kOddWidth, kOddWidth})))), 0.1);
    // A scalar, and a vector with fewer elements than some layouts have ranks.
    b_.Output("loss",
              Mean(x * x) + b_.Parameter("scalar", F32({})) +
                  Sum(b_.Parameter("pair", F32({2}))) * Sum(b_.Input("spike", F32({kOddRows}))));
    const Tensor count = b_.State("count", I32({}));
    b_.Update(count, count + ScalarLike(count, 1));
    const Tensor total = b_.State("total", F32({kOddWidth}));
    b_.Update(total, total + Sum(input, {0}));
    for (size_t i = 0; i < x_.size(); ++i) x_[i] = std::sin(static_cast<float>(i));
  }

  static std::vector<EngineOptions> Layouts() {
    const TrainingSpec free = {.skip_non_finite = false};
    const Mesh dp({{"dp", 3}});
    return {{},
            {.mesh = dp, .zero = 1},
            {.training = free, .mesh = dp, .microbatches = 2, .zero = 3},
            {.mesh = dp, .zero = 2, .offload = {true, true, true}, .memory_limit = 1 << 30},
            {.offload = {.optimizer = true}, .precision = Precision::kBFloat16},
            {.training = free, .mesh = Mesh({{"pp", 3}}), .microbatches = 6, .schedule = {"zb-h2"}},
            {.mesh = Mesh({{"pp", 2}, {"dp", 2}}), .microbatches = 2, .zero = 1}};
  }

  std::unique_ptr<Engine> Start(EngineOptions options = {}) const {
    options.threads = 1;
    return Engine::Create(b_, options).value();
  }

  void Train(Engine& engine, int steps, float spike = 1) const {
    const std::vector<float> spikes(kOddRows, spike);
    for (int i = 0; i < steps; ++i) {
      EXPECT_OK(engine.Step({{"x", x_}, {"spike", spikes}},
                            0.01 / static_cast<double>(engine.steps() + 1)));
    }
  }

  static State StateOf(Engine& engine) {
    State state;
    for (const char* name : {"w1", "w2", "w3", "scalar", "pair", "count", "total", "w1.adam_mean",
                             "w3.adam_variance", "pair.adam_mean", "scalar.adam_variance"}) {
      const HostTensor tensor = engine.Read(name).value();
      state[name] = {tensor.floats, tensor.integers};
    }
    return state;
  }

  Graph graph_;
  Builder b_{&graph_};
  std::vector<float> x_ = std::vector<float>(kOddRows * kOddWidth);
  ScratchFolder folder_;
  const std::string path_ = folder_.Path("saved");
};

// The update of step 2 is pending in most layouts. The writer has so many folders to make that step
// 3 comes to its update first.
TEST_F(Saving, ASaveHoldsItsOwnFinishedStepAndChangesNoLaterBit) {
  std::string deep = path_;
  for (int i = 0; i < 400; ++i) deep += "/a";
  for (const EngineOptions& layout : Layouts()) {
    ASSERT_OK(RemovePath(path_));
    const auto unbroken = Start(layout);
    Train(*unbroken, 4);
    const auto stopped = Start(layout);
    Train(*stopped, 2);

    const auto saved = Start(layout);
    Train(*saved, 2);
    ASSERT_OK(saved->StartSave(deep));
    Train(*saved, 2);
    ASSERT_OK(saved->FinishSave());
    EXPECT_TRUE(StateOf(*saved) == StateOf(*unbroken));

    const auto resumed = Start(layout);
    Train(*resumed, 1);
    ASSERT_OK(resumed->Restore(deep));
    EXPECT_EQ(resumed->steps(), 2);
    EXPECT_TRUE(StateOf(*resumed) == StateOf(*stopped));
    Train(*resumed, 2);
    EXPECT_TRUE(StateOf(*resumed) == StateOf(*unbroken));
  }
}

TEST_F(Saving, EveryLayoutRestoresEveryOther) {
  std::vector<std::unique_ptr<Engine>> engines;
  for (const EngineOptions& layout : Layouts()) engines.push_back(Start(layout));
  for (const auto& from : engines) {
    Train(*from, 1);
    const Attachments position = {{"data/position", absl::StrCat(from->steps())}, {"empty", ""}};
    ASSERT_OK(from->Save(path_, position));
    const State state = StateOf(*from);
    for (const auto& to : engines) {
      EXPECT_EQ(to->Restore(path_).value(), position);
      EXPECT_TRUE(StateOf(*to) == state);
    }
  }
  EXPECT_THAT(ListFolder(folder_.path()).value(), ElementsAre("saved"));
}

TEST_F(Saving, ASkippedStepCountsForDropoutButNotForAdamW) {
  const auto unbroken = Start();
  Train(*unbroken, 1);
  Train(*unbroken, 1, std::numeric_limits<float>::infinity());
  ASSERT_OK(unbroken->Save(path_));
  const auto resumed = Start();
  ASSERT_OK(resumed->Restore(path_));
  Train(*unbroken, 1);
  Train(*resumed, 1);
  EXPECT_TRUE(StateOf(*resumed) == StateOf(*unbroken));
  EXPECT_EQ(Checkpoint::Open(path_)->manifest().updates, 1);
}

TEST_F(Saving, ShardsAreSafetensorsThatHoldEachElementOnce) {
  const auto engine = Start({.mesh = Mesh({{"dp", 3}}), .zero = 1});
  Train(*engine, 2);
  ASSERT_OK(engine->Save(path_));
  int64_t elements = 0;
  for (int rank = 0; rank < 3; ++rank) {
    ASSERT_OK_AND_ASSIGN(const auto file, SafetensorsReader::Open(absl::StrCat(
                                              path_, "/rank-0000", rank, ".safetensors")));
    for (const std::string& name : file.Names())
      elements += name == "count" ? 1 : NumElements(file.ShapeOf(name).value());
    if (!file.Contains("w2")) continue;
    std::vector<float> values(kOddWidth * kOddWidth);
    ASSERT_OK(file.Read("w2", Window::Whole({kOddWidth, kOddWidth}), values));
    EXPECT_TRUE(values == engine->Read("w2")->floats);
  }
  EXPECT_EQ(elements, (3 * ((3 * kOddWidth * kOddWidth) + 1 + 2)) + 1 + kOddWidth);
}

TEST_F(Saving, AnyDamageIsNamedAndChangesNothing) {
  const auto engine = Start({.mesh = Mesh({{"dp", 2}})});
  ASSERT_OK(engine->Save(path_, {{"position", "1234"}}));
  Train(*engine, 1);
  const State before = StateOf(*engine);
  for (const char* name : {"manifest.json", "position", "rank-00001.safetensors"}) {
    const std::string file = JoinPath(path_, name);
    const std::string sound = BytesIn(file);
    std::vector<std::string> damaged = {"", sound.substr(0, sound.size() - 1), sound + " "};
    for (const size_t at : {size_t{2}, sound.size() / 2, sound.size() - 1}) {
      damaged.push_back(sound);
      damaged.back()[at] ^= 1;
    }
    for (const std::string& contents : damaged) {
      ASSERT_OK(WriteFile(file, contents));
      const absl::Status status = engine->Restore(path_).status();
      EXPECT_TRUE(absl::IsDataLoss(status)) << status;
      EXPECT_THAT(status, FailsWith(name));
    }
    ASSERT_OK(RemovePath(file));
    EXPECT_THAT(engine->Restore(path_), FailsWith("is missing"));
    ASSERT_OK(WriteFile(file, sound));
  }
  EXPECT_TRUE(StateOf(*engine) == before);

  const std::string manifest = JoinPath(path_, "manifest.json");
  ASSERT_OK(WriteFile(manifest,
                      absl::StrReplaceAll(BytesIn(manifest), {{"version\": 1", "version\": 2"}})));
  EXPECT_THAT(engine->Restore(path_), FailsWith("has version 2"));
}

TEST_F(Saving, ACheckpointOfAnotherGraphIsRefused) {
  ASSERT_OK(Start({.training = TrainingSpec{.optimizer = Sgd()}})->Save(path_));
  const auto engine = Start();
  Train(*engine, 1);
  EXPECT_THAT(engine->Restore(path_), FailsWith("has no pair.adam_mean"));
  ASSERT_OK(engine->Restore(*Checkpoint::Open(path_), {.allow_new_state = true}));
  EXPECT_THAT(engine->Read("pair.adam_mean")->floats, ElementsAre(0, 0));

  Graph graph;
  Builder b(&graph);
  b.Output("loss", Sum(b.Parameter("pair", F32({3}))));
  EXPECT_THAT(Engine::Create(b).value()->Restore(path_),
              FailsWith("has pair as f32[2], but in the model it is f32[3]"));
}

TEST_F(Saving, NothingButACheckpointIsReplaced) {
  const auto engine = Start();
  folder_.Write("saved/notes.txt", "mine");
  EXPECT_THAT(engine->Save(path_), FailsWith("is not a checkpoint"));
  for (const char* name : {"../out", "/out", "manifest.json"})
    EXPECT_THAT(engine->Save(folder_.Path("other"), {{name, ""}}), FailsWith("cannot hold"));
  EXPECT_THAT(ListFolder(folder_.path()).value(), ElementsAre("saved"));
  EXPECT_EQ(BytesIn(folder_.Path("saved/notes.txt")), "mine");
}

TEST_F(Saving, AFullDiskFailsAllProcessesAndCostsNothingEarlier) {
  ASSERT_OK(Start()->Save(path_));
  std::signal(SIGXFSZ, SIG_IGN);
  rlimit limit{};
  getrlimit(RLIMIT_FSIZE, &limit);
  const rlimit small = {100'000, limit.rlim_max};
  setrlimit(RLIMIT_FSIZE, &small);
  AsProcesses(2, [&](Communicator* communicator) {
    const auto engine = Start({.mesh = Mesh({{"dp", 2}}), .communicator = communicator});
    Train(*engine, 1);
    EXPECT_THAT(engine->Save(path_), FailsWith("File too large"));
    Train(*engine, 1);
    EXPECT_OK(engine->Restore(path_));
    EXPECT_EQ(engine->steps(), 0);
  });
  setrlimit(RLIMIT_FSIZE, &limit);
  EXPECT_THAT(ListFolder(folder_.path()).value(), ElementsAre("saved"));
}

TEST(Leftovers, AreOnlyWhatWeftNamedSo) {
  EXPECT_TRUE(IsLeftover(PartialPath("step-5")));
  for (const char* name :
       {"step-5.partial-copy", "step-5.partial-", "step-5.partial-1f.tar", "face"})
    EXPECT_FALSE(IsLeftover(name)) << name;
}

TEST(Checksum, IsCrc32cAtAnyLength) {
  std::string bytes;
  for (uint32_t i = 0; i < 300; ++i) {
    EXPECT_EQ(ExtendChecksum(absl::crc32c_t{i}, bytes),
              absl::ExtendCrc32c(absl::crc32c_t{i}, bytes));
    bytes += static_cast<char>(i * i);
  }
}

TEST(Shares, ALargeReplicatedTensorIsCutAmongItsHolders) {
  const Window left = {{0, 0}, {1001, 1024}};
  const Window right = {{0, 1024}, {1001, 1}};
  const std::vector<std::optional<Window>> held = {left, right, std::nullopt, left, right};
  Shares shares(5);
  std::vector<std::string> pieces;
  for (int tensor = 0; tensor < 2; ++tensor) {
    for (const auto& [rank, at, window] : shares.Add(DType::kF32, held))
      pieces.push_back(absl::StrCat(rank, " ", at, " ", ShapeToString(window.offset),
                                    ShapeToString(window.shape)));
  }
  EXPECT_THAT(pieces, ElementsAre("0 0 [0,0][500,1024]", "3 0 [500,0][501,1024]",
                                  "1 0 [0,1024][1001,1]", "0 2048000 [0,0][500,1024]",
                                  "3 2052096 [500,0][501,1024]", "4 0 [0,1024][1001,1]"));
}

TEST(LargeTensors, AreCutAmongRanksAndWrittenInChunks) {
  Graph graph;
  Builder b(&graph);
  b.Output("loss", Sum(b.Parameter("w", F32({2503, 1025}))) * Sum(b.Input("x", F32({2}))));
  const EngineOptions options = {.training = TrainingSpec{.optimizer = Sgd()},
                                 .mesh = Mesh({{"dp", 2}})};
  const auto engine = Engine::Create(b, options).value();
  const ScratchFolder folder;
  ASSERT_OK(engine->Save(folder.Path("saved/")));
  ASSERT_OK_AND_ASSIGN(const Checkpoint checkpoint, Checkpoint::Open(folder.Path("saved")));
  EXPECT_EQ(checkpoint.manifest().tensors.at("w").pieces.size(), 2);
  const Window part = {{3, 1}, {2499, 1020}};
  std::vector<float> values(part.size());
  ASSERT_OK(checkpoint.Read("w", part, values.data()));
  EXPECT_TRUE(values == engine->Read("w", part)->floats);
}

}  // namespace
}  // namespace weft::trainer
