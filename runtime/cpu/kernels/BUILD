load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "kernels",
    srcs = [
        "activations.cc",
        "attention.cc",
        "collectives.cc",
        "copies.cc",
        "elementwise.cc",
        "embedding.cc",
        "foreach.cc",
        "losses.cc",
        "matmul.cc",
        "mover.h",
        "norms.cc",
        "reductions.cc",
        "sources.cc",
        "tensor_list.h",
        "updates.cc",
    ],
    # Setting errno keeps loops with square roots from being vectorised.
    copts = ["-fno-math-errno"],
    visibility = ["//runtime/cpu:__pkg__"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//runtime/comm:communicator",
        "//runtime/cpu:kernel",
        "//runtime/cpu:loops",
        "//runtime/cpu/math:activation",
        "//runtime/cpu/math:attention",
        "//runtime/cpu/math:dropout",
        "//runtime/cpu/math:elementwise",
        "//runtime/cpu/math:embedding",
        "//runtime/cpu/math:gemm",
        "//runtime/cpu/math:norm",
        "//runtime/cpu/math:optimizer",
        "//runtime/cpu/math:rotary",
        "//runtime/cpu/math:softmax",
        "//runtime/plan",
        "//third_party:absl",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "kernels_test",
    deps = [
        "//autograd/ops",
        "//autograd/testing:op_cases",
        "//runtime:executor",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//runtime/testing",
    ],
)
