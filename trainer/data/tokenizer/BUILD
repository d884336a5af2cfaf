load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

# A tokenizer of 427 tokens, a template of the ChatML family, and tokenizers of the SentencePiece kind.
filegroup(
    name = "sample",
    testonly = True,
    srcs = [
        "testdata/chat_template.jinja",
        "testdata/sentencepiece.json",
        "testdata/tokenizer.json",
    ],
)

weft_test(
    name = "tokenizer_test",
    data = [
        "testdata/recorded.json",
        ":sample",
    ],
    deps = [
        ":tokenizer",
        "//trainer/data/tokenizer/chat",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)

weft_library(
    name = "tokenizer",
    deps = [
        "//third_party:pcre2",
        "//third_party:utf8proc",
        "//trainer/io",
    ],
)
