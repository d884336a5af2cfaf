load("//tools:cc.bzl", "weft_library")

# What tells a hub model from a folder, without the code that downloads.
weft_library(
    name = "names",
    deps = ["//trainer/io"],
)
