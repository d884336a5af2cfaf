// model.chat_template, from the run file to the export.
#include <string>

#include "trainer/testing/tiny_run.h"

namespace weft::trainer {
namespace {

using ::testing::HasSubstr;

constexpr std::string_view kTurns =
    "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}[end]{% endfor %}";
constexpr std::string_view kPrompt = "{% if add_generation_prompt %}a:{% endif %}";

class BorrowedTemplate : public TinyRun {
 protected:
  BorrowedTemplate() {
    folder_.Write("model/tokenizer.json",
                  ContentsOf("trainer/data/tokenizer/testdata/tokenizer.json"));
    folder_.Write("model/tokenizer_config.json",
                  R"({"eos_token": "<|endoftext|>", "chat_template": "own"})");
    folder_.Write("model/config.json", R"({"model_type": "llama", "vocab_size": 432,
        "hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1,
        "num_attention_heads": 2, "eos_token_id": 420})");
    folder_.Write("chat.jinja", source_);
    folder_.Write("rows.jsonl", R"({"messages": [{"role": "user", "content": "Q"},)"
                                R"( {"role": "assistant", "content": "A["}]})");
    folder_.Write("run.toml", R"(model = {path = 'model', chat_template = 'chat.jinja'}
        data.train = 'rows.jsonl'
        train = {steps = 2, batch = 1, seq_len = 32, threads = 1, device = 'cpu'}
        optim.lr = 0.02
        output.dir = 'out')");
  }

  const std::string source_ = absl::StrCat(kTurns, kPrompt);
};

TEST_F(BorrowedTemplate, GoesIntoTheExportAndEndsASample) {
  const Outcome shown = RunWeft(Command("data", {}));
  EXPECT_THAT(shown, Exits(0, HasSubstr("u:Q[end]a:«A[[end]»")));
  EXPECT_THAT(shown, Exits(0, HasSubstr(R"(the tokenizer has no token for "[end]")")));

  ASSERT_THAT(Train({"--train.steps=80"}), Succeeds());
  ASSERT_OK(RemovePath(Path("chat.jinja")));
  ASSERT_THAT(RunWeft({"export", Path("out"), "--out=" + Path("hf")}), Succeeds());
  for (const std::string model : {"out/model", "hf"}) {
    EXPECT_EQ(ContentsOf(Path(model + "/chat_template.jinja")), source_);
    EXPECT_EQ(ReadJsonObject(Path(model + "/tokenizer_config.json"))->Find("chat_template"),
              nullptr);
  }
  EXPECT_EQ(
      RunWeft({"sample", "--model=" + Path("hf"), "--chat", "--prompt=Q", "--temperature=0"}).out,
      "A[\n");
  EXPECT_THAT(Train(), IsRefused("model.chat_template: "));
}

TEST_F(BorrowedTemplate, MayBeAnotherModelsWithThisOnesTokens) {
  folder_.Write("other/tokenizer_config.json", R"({"eos_token": "</s>", "chat_template": [
      {"name": "default", "template": "{% for m in messages %}{{ m.content + eos_token }}{% endfor %}"},
      {"name": "tool_use", "template": "tools"}]})");
  const Words other = {"--model.chat_template=" + Path("other")};
  EXPECT_THAT(RunWeft(Command("data", other)),
              Exits(0, HasSubstr("Q<|endoftext|>«A[<|endoftext|>»")));
  ASSERT_THAT(Train(other), Succeeds());
  EXPECT_EQ(ContentsOf(Path("out/model/additional_chat_templates/tool_use.jinja")), "tools");
}

TEST_F(BorrowedTemplate, IsMendedIfCutShortAndMayNotChangeInARun) {
  ASSERT_THAT(Train(), Succeeds());
  const auto after_rerun = [&](std::string_view contents) {
    folder_.Write("out/model/chat_template.jinja", contents);
    EXPECT_THAT(Train(), Succeeds());
    return ContentsOf(Path("out/model/chat_template.jinja"));
  };
  EXPECT_EQ(after_rerun(kTurns), source_);
  EXPECT_EQ(after_rerun(kTurns.substr(0, 30)), source_);
  EXPECT_EQ(after_rerun("{{ 'edited' }}"), "{{ 'edited' }}");

  folder_.Write("chat.jinja", "Now " + source_);
  EXPECT_THAT(Train({"--train.steps=4"}), IsRefused("--accept_changes"));
}

}  // namespace
}  // namespace weft::trainer
