load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "text",
    deps = [
        "//runtime/comm:start_thread",
        "//trainer/config:toml",
        "//trainer/data:files",
        "//trainer/data/tokenizer",
        "//trainer/data/tokenizer/chat",
        "//trainer/io",
    ],
)
