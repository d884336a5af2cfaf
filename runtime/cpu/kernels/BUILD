load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "kernels",
    # Setting errno keeps loops with square roots from being vectorised.
    copts = ["-fno-math-errno"],
    visibility = [
        "//runtime/cpu:__pkg__",
        "//trainer/compiler:__pkg__",
    ],
    deps = [
        "//autograd",
        "//autograd/ops",
        "//autograd/passes",
        "//runtime:sort_key",
        "//runtime/comm:collective",
        "//runtime/comm:communicator",
        "//runtime/cpu:kernel",
        "//runtime/cpu:loops",
        "//runtime/cpu/math",
        "//runtime/cpu/math:sizes",
        "//runtime/fusion",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "kernels_test",
    deps = [
        ":kernels",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/testing:op_cases",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//runtime/comm:threads",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//runtime/testing",
        "//third_party:hwy",
    ],
)
