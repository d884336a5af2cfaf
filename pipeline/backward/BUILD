load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "backward",
    hdrs = [
        "nest.h",
        "runner.h",
        "signature.h",
        "split.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//third_party:absl",
    ],
)

weft_test(
    name = "backward_test",
    deps = [
        ":backward",
        "//autograd/analysis",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
    ],
)
