load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "io",
    deps = ["//third_party:json"],
)

weft_test(
    name = "io_test",
    deps = [
        ":io",
        "//trainer/testing:scratch_files",
    ],
)
