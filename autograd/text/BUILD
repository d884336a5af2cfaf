load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "text",
    hdrs = ["text.h"],
    deps = [
        "//autograd/ir",
        "//autograd/ops",
    ],
)

weft_test(
    name = "text_test",
    deps = ["//autograd/testing:op_cases"],
)
