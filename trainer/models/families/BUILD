load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "families",
    deps = [
        "//trainer/io",
        "//trainer/models/folder",
    ],
    alwayslink = True,
)
