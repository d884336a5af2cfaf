load("//third_party/cuda:defs.bzl", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

cuda_kernels(
    name = "kernels",
    srcs = [
        "convolution.cu",
        "pooling.cu",
    ],
    hdrs = [
        "convolution.h",
        "pooling.h",
    ],
    deps = ["//runtime/cuda/general:kernels"],
)

weft_library(
    name = "cudnn",
    files = ["cudnn"],
    deps = [
        ":kernels",
        "//third_party:cuda",
    ],
)

weft_library(
    name = "ops",
    files = ["*_ops"],
    deps = [
        ":cudnn",
        ":kernels",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "spatial_test",
    deps = [
        "//autograd/testing:op_cases",
        "//runtime/cuda/testing",
        "//runtime/cuda/testing:stand_ins",
    ],
)
