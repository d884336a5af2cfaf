load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "plan",
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/ops",
    ],
)

weft_test(
    name = "plan_test",
    deps = [
        ":plan",
        "//autograd/analysis",
    ],
)
