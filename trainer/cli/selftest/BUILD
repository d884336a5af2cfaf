load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "selftest",
    hdrs = ["selftest.h"],
    deps = [
        "//autograd",
        "//autograd/ops",
        "//autograd/testing:op_cases",
        "//runtime:backend",
        "//runtime/cuda/choice",
        "//runtime/testing",
        "//trainer/compiler",
        "//trainer/engine",
        "//trainer/engine:options",
        "//trainer/io",
        "//trainer/planner/calibrate",
    ],
)

sh_test(
    name = "selftest_test",
    srcs = ["selftest_test.sh"],
    data = ["//trainer:weft_emulated"],
)

sh_test(
    name = "dist_test",
    srcs = ["dist_test.sh"],
    args = ["$(WEFT_PREFIX)"],
    data = [
        "//examples:quickstart",
        "//trainer:dist",
        "//trainer:dist_slim",
    ],
    tags = [
        "block-network",  # mpirun listens on every interface that it can see.
        "release",
    ],
    toolchains = ["//third_party/conda:prefix"],
)
