load("//tools:cc.bzl", "weft_library", "weft_test")

# One private header of :backward, for the trainer's pass.
weft_library(
    name = "defer",
    files = ["defer"],
    visibility = ["//pipeline:__pkg__"],
    deps = ["//autograd"],
)

weft_library(
    name = "backward",
    hdrs = [
        "nest.h",
        "runner.h",
        "signature.h",
        "split.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["//autograd"],
)

weft_test(
    name = "backward_test",
    deps = [
        ":backward",
        "//autograd/testing:op_cases",
    ],
)
