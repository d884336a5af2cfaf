load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "params",
    hdrs = [
        "offload.h",
        "ordering.h",
        "placement.h",
        "table.h",
        "zero.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//sharding",
        "//third_party:absl",
    ],
)

weft_test(
    name = "params_test",
    deps = [
        ":params",
        "//autograd/analysis",
        "//autograd/gradient",
        "//autograd/passes",
        "//autograd/testing",
        "//autograd/text",
        "//sharding",
    ],
)
