load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "language",
    deps = [
        "//trainer/config",
        "//trainer/config:toml",
        "//trainer/data",
        "//trainer/data/tokenizer",
        "//trainer/data/tokenizer/chat",
        "//trainer/hub",
        "//trainer/io",
        "//trainer/models",
        "//trainer/models/folder",
    ],
    alwayslink = True,
)
