load("//third_party/cuda:defs.bzl", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

cc_library(
    name = "problem",
    hdrs = [
        "problem.h",
        "scores.cuh",
    ],
    deps = [
        "//autograd/base",
        "//runtime/cuda/device",
    ],
)

cuda_kernels(
    name = "tiled",
    srcs = [
        "backward.cu",
        "forward.cu",
        "tiles.h",
    ],
    hdrs = ["tiled.h"],
    deps = [":problem"],
)

weft_library(
    name = "cudnn",
    files = [
        "cudnn",
        "fallback",
    ],
    deps = [
        ":problem",
        "//third_party:cuda",
    ],
)

weft_library(
    name = "ops",
    files = [
        "dispatch",
        "fused",
        "ops",
        "self_check",
    ],
    deps = [
        ":cudnn",
        ":problem",
        ":tiled",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/cuda/attention/tensor_tiles",
        "//runtime/cuda/choice",
        "//runtime/cuda/general:kernels",
        "//third_party:cuda",
    ],
    alwayslink = True,
)

cc_library(
    name = "gpu",
    deps = [
        ":ops",
        ":tiled_gpu",
        "//runtime/cuda/attention/tensor_tiles:tensor_tiles_gpu",
        "//runtime/cuda/general:kernels_gpu",
    ],
)

weft_test(
    name = "attention_test",
    deps = [
        ":cudnn",
        ":ops",
        ":tiled",
        "//runtime/cuda/attention/tensor_tiles",
        "//runtime/cuda/choice",
        "//runtime/cuda/testing",
        "//runtime/cuda/testing:stand_ins",
        "//runtime/cuda/testing/emulator",
    ],
)
