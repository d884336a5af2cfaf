// The commands that take text, and training on it.
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "autograd/testing/status_matchers.h"
#include "trainer/data/tokenizer/tokenizer.h"
#include "trainer/io/json.h"
#include "trainer/testing/run_weft.h"
#include "trainer/testing/scratch_files.h"

namespace weft::trainer {
namespace {

using ::testing::AllOf;
using ::testing::HasSubstr;
using Words = std::vector<std::string>;

class Text : public ::testing::Test {
 protected:
  Text() {
    for (const std::string name : {"tokenizer.json", "chat_template.jinja"}) {
      folder_.Write("model/" + name, ContentsOf("trainer/data/tokenizer/testdata/" + name));
    }
    folder_.Write("model/config.json", R"({"model_type": "llama", "vocab_size": 432,
        "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1,
        "num_attention_heads": 2, "eos_token_id": 420})");
    folder_.Write("run.toml",
                  "[model]\npath = 'model'\n[data]\ntrain = ['*.jsonl']\nshuffle = false\n"
                  "[train]\nsteps = 3\nbatch = 2\nseq_len = 64\n[optim]\nlr = 0.02\n");
  }

  static std::string Succeed(const Words& words) {
    const Outcome outcome = RunWeft(words);
    EXPECT_EQ(outcome.exit_status, 0) << outcome.err;
    return outcome.out;
  }

  static std::string Refuse(const Words& words) {
    const Outcome outcome = RunWeft(words);
    EXPECT_EQ(outcome.exit_status, 2) << outcome.err;
    return outcome.err;
  }

  // The loss and the gradient's norm at each step.
  std::vector<double> Train(Words flags) {
    const std::string out = folder_.Path(absl::StrCat("out", runs_++));
    flags.insert(flags.begin(), {"train", run_, "--output.dir=" + out});
    Succeed(flags);
    std::vector<double> figures;
    for (const Json& line : ReadJsonLines(out + "/metrics.jsonl")) {
      for (const char* name : {"loss", "grad_norm"}) figures.push_back(*line.Find(name)->number());
    }
    return figures;
  }

  void WriteChats() const {
    const auto chat = [](std::string_view question, std::string_view answer) {
      return absl::StrCat(R"({"messages": [{"role": "user", "content": ")", question,
                          R"("}, {"role": "assistant", "content": ")", answer, "\"}]}\n");
    };
    folder_.Write("chats.jsonl", chat("Up?", "Warp.") + chat("Across", "Weft 织"));
  }

  ScratchFolder folder_;
  const std::string run_ = folder_.Path("run.toml");
  const std::string model_ = "--model=" + folder_.Path("model");
  int runs_ = 0;
};

TEST_F(Text, ASentencePieceTokenizerPutsASpaceOnlyBeforeTheWholeText) {
  const Json recorded = *ReadJsonObject("trainer/data/tokenizer/testdata/sentencepiece.json");
  folder_.Write("model/tokenizer.json", FieldOf(recorded, "base").Dump());
  folder_.Write("model/config.json", R"({"model_type": "llama", "vocab_size": 460,
      "hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1,
      "num_attention_heads": 2, "eos_token_id": 2})");

  std::string text;
  while (text.size() < 400'000) absl::StrAppend(&text, "the weft ", text.size(), "\n");
  const std::vector<int32_t> ids = *Encoder(*Tokenizer::Open(folder_.Path("model"))).Encode(text);
  EXPECT_TRUE(
      ParseJson(Succeed({"tokenize", model_, "--ids", folder_.Write("long.txt", text)}))->Dump() ==
      Json(Json::Array(ids.begin(), ids.end())).Dump());

  folder_.Write("rows.jsonl", R"({"prompt": "The we", "completion": "ft goes 糸"}
                                 {"text": "</s>and under"})");
  Train({"--train.steps=60"});
  const Words sample = {"sample", "--model=" + folder_.Path("out0/model"), "--top_p=0.1"};
  EXPECT_EQ(Succeed({sample[0], sample[1], sample[2], "--prompt=The we"}), "The weft goes 糸\n");
  EXPECT_EQ(Succeed(sample), "and under\n");
}

TEST_F(Text, ATokenFileTrainsAsItsTextDoes) {
  const std::string first = folder_.Write("a é.txt", "The weft goes over\r\nand under the warp.");
  const std::string second = folder_.Write("b.txt", "In 2024 there were 1234567 threads.");
  const std::string tokens = folder_.Path("made/tokens.bin");
  EXPECT_THAT(Succeed({"tokenize", model_, first, second, "--out", tokens}),
              HasSubstr(" tokens in "));
  EXPECT_EQ(Train({"--train.seq_len=6", "--data.train=" + tokens}),
            Train({"--train.seq_len=6", "--data.train=" + folder_.Path("*.txt")}));
}

TEST_F(Text, TokenizePrintsIdsAndRefusesWhatItWouldLose) {
  const std::string text = folder_.Write("a.txt", "!<|im_end|>");
  EXPECT_EQ(Succeed({"tokenize", model_, text, text, "--ids"}), "[0, 422, 0, 422]\n");
  EXPECT_EQ(Succeed({"tokenize", model_, folder_.Write("empty.txt", ""), "--ids"}), "[]\n");
  EXPECT_THAT(Refuse({"tokenize", model_, "--ids"}), HasSubstr("name a file"));
  EXPECT_THAT(Refuse({"tokenize", model_, text}), HasSubstr("either --out"));
  EXPECT_THAT(Refuse({"tokenize", model_, text, "--out=" + text}), HasSubstr("must end in .bin"));
  WriteChats();
  const std::string out = folder_.Path("kept.bin");
  Succeed({"tokenize", model_, text, "--out=" + out});
  const std::string earlier = ContentsOf(out);
  EXPECT_THAT(Refuse({"tokenize", model_, folder_.Path("chats.jsonl"), "--out=" + out}),
              HasSubstr("chats.jsonl: line 1: a token file cannot say which tokens are scored"));
  EXPECT_EQ(ContentsOf(out), earlier);
}

TEST_F(Text, DataCountsAndMarksWhatIsScored) {
  WriteChats();
  const std::string valid =
      folder_.Write("v.ndjson", R"({"prompt": "\u001b[2J", "completion": "!"})");
  EXPECT_THAT(
      Succeed({"data", run_, "--data.valid=" + valid}),
      AllOf(HasSubstr("train: 1 file, 2 rows, "), HasSubstr("are 3 epochs"),
            HasSubstr("assistant\n  «Weft 织<|im_end|>»"), HasSubstr("\uFFFD[2J«!<|endoftext|>»")));
  ASSERT_OK_AND_ASSIGN(const Json json,
                       ParseJson(Succeed({"data", run_, "--json", "--data.train=" + valid})));
  EXPECT_EQ(json.Find("train")->Find("scored_tokens")->integer(), 2);
  EXPECT_THAT(json.Dump(), HasSubstr("-100, 0, 420]"));
}

TEST_F(Text, LearnsToChatAndStopsAtTheEndOfItsTurn) {
  WriteChats();
  Train({"--train.steps=120"});
  const std::string trained = "--model=" + folder_.Path("out0/model");
  EXPECT_EQ(Succeed({"sample", trained, "--chat", "--prompt=Up?", "--temperature=0"}), "Warp.\n");
  EXPECT_EQ(Succeed({"sample", trained, "--chat", "--prompt=Across", "--top_k=1"}), "Weft 织\n");
  const Words hot = {"sample",          trained,          "--prompt=The",
                     "--temperature=9", "--max_tokens=9", "--seed=1"};
  EXPECT_THAT(Succeed(hot), AllOf(::testing::StartsWith("The"), Succeed(hot)));
  EXPECT_THAT(Refuse({"sample", trained, "--chat"}), HasSubstr("--prompt"));
  EXPECT_THAT(Refuse({"sample", trained, "--prompt=caf\xe9"}), HasSubstr("not valid UTF-8"));
}

// Nine rows fill three sequences, so each step of either run takes every row once.
TEST_F(Text, PackedRowsTrainAsIfEachStoodAlone) {
  std::string rows;
  int token = 0;
  for (const int length : {7, 5, 4, 9, 3, 2, 6, 8, 2}) {
    std::vector<int> ids(length);
    for (int& id : ids) id = token++ * 37 % 100;
    absl::StrAppend(&rows, "{\"input_ids\": [", absl::StrJoin(ids, ", "), "]}\n");
  }
  folder_.Write("rows.jsonl", rows);
  for (const char* name : {"gpt2_tied", "llama_masked"}) {
    const auto train = [&](std::string_view flags) {
      Words words = absl::StrSplit(flags, ' ');
      words.insert(words.end(), {"--model.path=" + OraclePath(name, "model"), "--train.seq_len=16",
                                 "--optim.name=sgd"});
      return Train(words);
    };
    const std::vector<double> alone = train("--train.batch=9");
    for (const char* layout :
         {"--parallel.dp=1", "--parallel.cp=3 --parallel.dp=2 --parallel.zero=3",
          "--parallel.tp=2 --parallel.sequence_parallel=true --parallel.cp=2",
          "--parallel.pp=2 --train.microbatches=2 --parallel.schedule=zb-h1 "
          "--train.recompute=full"}) {
      EXPECT_THAT(train(absl::StrCat("--train.batch=3 --data.pack=true ", layout)),
                  ::testing::Pointwise(::testing::DoubleNear(2e-5), alone))
          << name << " " << layout;
    }
  }
  Succeed({"verify", run_, "--data.pack=true", "--train.seq_len=16", "--parallel.cp=2"});
}

}  // namespace
}  // namespace weft::trainer
