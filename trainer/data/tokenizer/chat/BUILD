load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "chat",
    hdrs = ["chat_template.h"],
    deps = [
        "//trainer/data/tokenizer",
        "//trainer/io",
    ],
)
