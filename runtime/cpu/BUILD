load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "cpu",
    files = ["device"],
    visibility = [
        "//runtime:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        ":kernel",
        "//autograd",
        "//runtime/cpu/kernels",
        "//runtime/cpu/math:thread_pool",
        "//runtime/cpu/spatial",
    ],
)

# Public, so that users can give their own ops kernels.
weft_library(
    name = "kernel",
    hdrs = ["kernel.h"],
    files = ["kernel"],
    visibility = ["//visibility:public"],
    deps = [
        ":loops",
        "//autograd",
        "//runtime:kernel_table",
        "//runtime/cpu/math:instruction_set",
        "//runtime/cpu/math:thread_pool",
        "//runtime/plan",
    ],
)

weft_library(
    name = "loops",
    files = ["loops"],
    deps = [
        "//runtime/cpu/math:thread_pool",
        "//runtime/plan",
    ],
)
