load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "params",
    hdrs = [
        "offload.h",
        "ordering.h",
        "placement.h",
        "table.h",
        "whole_matrices.h",
        "zero.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/passes",
        "//sharding",
    ],
)

weft_test(
    name = "params_test",
    deps = [
        ":params",
        "//autograd/analysis",
        "//sharding",
    ],
)
