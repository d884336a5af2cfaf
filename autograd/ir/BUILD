load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "ir",
    deps = ["//autograd/base:registry"],
)

weft_test(
    name = "ir_test",
    deps = ["//autograd/analysis"],
)
