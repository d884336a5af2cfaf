load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "reference",
    deps = [
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
    ],
)
