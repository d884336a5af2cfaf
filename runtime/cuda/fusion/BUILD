load("//third_party/cuda:defs.bzl", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

cuda_kernels(
    name = "interpreter",
    srcs = ["interpreter.cu"],
    hdrs = [
        "interpreter.h",
        "lanes.cuh",
    ],
    deps = [
        "//autograd/base",
        "//runtime/cuda/general:kernels",
        "//runtime/fusion:tape",
    ],
)

weft_library(
    name = "ops",
    files = [
        "device_tape",
        "schedule",
        "sweep_builder",
    ],
    deps = [
        ":interpreter",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/cuda/choice",
        "//runtime/cuda/general:kernels",
        "//runtime/fusion",
        "//runtime/fusion:tape",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "fusion_test",
    deps = [
        ":interpreter_emulated",
        ":ops",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/testing:op_cases",
        "//runtime/cuda:kernel",
        "//runtime/cuda/choice",
        "//runtime/cuda/general:kernels_emulated",
        "//runtime/cuda/testing",
        "//runtime/fusion",
    ],
)
