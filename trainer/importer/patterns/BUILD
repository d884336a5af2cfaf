load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "patterns",
    deps = [
        "//autograd",
        "//autograd/ops",
        "//trainer/importer/aten",
    ],
)

weft_test(
    name = "patterns_test",
    deps = [
        ":patterns",
        "//autograd/ops",
        "//trainer/importer/aten",
    ],
)
