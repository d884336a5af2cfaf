load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "families",
    deps = [
        "//third_party:absl",
        "//trainer/io",
        "//trainer/models/folder",
    ],
    alwayslink = True,
)
