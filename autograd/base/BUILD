load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["registry.h"],
    ),
    files = [],
)

weft_library(
    name = "registry",
    files = ["registry"],
)
