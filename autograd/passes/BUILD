load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "passes",
    deps = [
        "//autograd/analysis",
        "//autograd/ir",
        "//autograd/ops",
    ],
)

weft_test(
    name = "passes_test",
    deps = [
        ":passes",
        "//autograd/analysis",
        "//autograd/testing:op_cases",
    ],
)
