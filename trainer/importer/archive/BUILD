load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "archive",
    deps = [
        "//third_party:miniz",
        "//trainer/io",
    ],
)
