load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "defer",
    files = ["defer"],
    visibility = ["//pipeline:__pkg__"],
    deps = ["//autograd"],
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
    files = [],
    visibility = ["//visibility:public"],
    deps = [
        ":defer",
        "//autograd",
    ],
)

weft_test(
    name = "backward_test",
    deps = [
        ":backward",
        "//autograd/testing:op_cases",
    ],
)
