load("//tools:cc.bzl", "weft_library", "weft_test")

cc_library(
    name = "defer",
    hdrs = ["defer.h"],
    visibility = ["//pipeline:__pkg__"],
    deps = [
        "//autograd/ir",
        "//third_party:absl",
    ],
)

weft_library(
    name = "backward",
    srcs = glob(
        [
            "*.cc",
            "groups.h",
            "joint_graph.h",
        ],
        exclude = ["*_test.cc"],
    ),
    hdrs = [
        "nest.h",
        "runner.h",
        "signature.h",
        "split.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":defer",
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
