load("@weft_cudnn_frontend//:found.bzl", "HAS_CUDNN_FRONTEND")
load("//third_party/cuda:defs.bzl", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

cuda_kernels(
    name = "tiled",
    srcs = [
        "backward.cu",
        "forward.cu",
        "tiles.h",
    ],
    hdrs = ["tiled.h"],
    deps = ["//autograd/base"],
)

cc_library(
    name = "cudnn",
    hdrs = ["cudnn.h"],
    deps = [
        ":tiled",
        "//third_party:absl",
    ],
)

weft_library(
    name = "fallback",
    srcs = ["fallback.cc"],
    hdrs = ["fallback.h"],
    deps = [
        "//third_party:absl",
        "//third_party:glog",
    ],
)

weft_library(
    name = "ops",
    srcs = [
        "fused.cc",
        "ops.cc",
        "self_check.cc",
        "self_check.h",
    ],
    hdrs = ["fused.h"],
    deps = [
        ":cudnn",
        ":fallback",
        ":tiled",
        "//autograd/base",
        "//runtime/cuda:kernel",
        "//runtime/cuda/choice",
        "//third_party:absl",
    ],
    alwayslink = True,
)

weft_library(
    name = "gpu",
    srcs = ["cudnn_library.cc" if HAS_CUDNN_FRONTEND else "cudnn_absent.cc"],
    # The frontend only builds descriptors, and is slow to optimise.
    copts = ["-O0"],
    deps = [
        ":cudnn",
        ":ops",
        ":tiled_gpu",
        "//autograd/base",
        "//runtime/cuda/loader",
        "//third_party:cudnn_frontend",
    ],
    alwayslink = True,
)

weft_test(
    name = "attention_test",
    deps = [
        ":ops",
        "//autograd/reference",
        "//autograd/text",
        "//runtime/cuda/choice",
        "//runtime/cuda/testing",
        "//runtime/cuda/testing:stand_ins",
        "//third_party:glog",
    ],
)
