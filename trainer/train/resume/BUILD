load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "resume",
    deps = [
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/engine",
        "//trainer/hub/names",
        "//trainer/io",
        "//trainer/models",
        "//trainer/models/folder",
        "//trainer/train/watch",
    ],
)
