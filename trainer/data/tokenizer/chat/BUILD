load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "chat",
    hdrs = ["chat_template.h"],
    deps = [
        "//trainer/data/tokenizer",
        "//trainer/io",
    ],
)
