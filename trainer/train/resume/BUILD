load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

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
