load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "chat",
    hdrs = [
        "chat_template.h",
        "span.h",
        "template_files.h",
    ],
    deps = [
        "//trainer/data/tokenizer",
        "//trainer/data/tokenizer/chat/jinja",
        "//trainer/io",
    ],
)

weft_test(
    name = "chat_test",
    deps = [
        ":chat",
        "//trainer/data/tokenizer",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)
