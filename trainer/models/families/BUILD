load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "families",
    deps = [
        "//trainer/io",
        "//trainer/models/folder",
    ],
    alwayslink = True,
)
