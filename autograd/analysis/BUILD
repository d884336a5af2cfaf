load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "analysis",
    deps = ["//autograd/ir"],
)

weft_test(
    name = "analysis_test",
    deps = [":analysis"],
)
