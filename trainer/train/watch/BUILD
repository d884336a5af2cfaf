load("//tools:cc.bzl", "weft_library", "weft_test")

weft_test(
    name = "watch_test",
    deps = [
        ":watch",
        "//trainer/io",
        "//trainer/models",
        "//trainer/models/folder",
    ],
)

weft_library(
    name = "watch",
    deps = [
        "//trainer/checkpoint:storage",
        "//trainer/io",
        "//trainer/machine",
    ],
)
