load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "chat",
    hdrs = ["chat_template.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/data/tokenizer",
        "//trainer/io",
    ],
)
