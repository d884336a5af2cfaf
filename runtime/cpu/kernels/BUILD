load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "kernels",
    # Setting errno keeps loops with square roots from being vectorised.
    copts = ["-fno-math-errno"],
    visibility = ["//runtime/cpu:__pkg__"],
    deps = [
        "//autograd",
        "//autograd/ops",
        "//runtime/comm:communicator",
        "//runtime/cpu:kernel",
        "//runtime/cpu:loops",
        "//runtime/cpu/math",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "kernels_test",
    deps = [
        "//autograd/testing:op_cases",
        "//runtime:executor",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//runtime/testing",
    ],
)
