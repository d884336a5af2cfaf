load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA")
load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

weft_library(
    name = "nccl",
    srcs = [
        "channel.cc",
        "channels.cc",
    ],
    hdrs = [
        "channel.h",
        "channels.h",
        "library.h",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//autograd/base",
        "//runtime/comm:communicator",
        "//runtime/cuda:kernel",
        "//runtime/plan",
        "//third_party:absl",
        "//third_party:cuda",
    ],
)

weft_library(
    name = "ops",
    srcs = ["collectives.cc"],
    deps = [
        ":nccl",
        "//autograd/base",
        "//autograd/ir",
        "//runtime/cuda:kernel",
        "//runtime/cuda/general:kernels",
        "//runtime/cuda/general:mover",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_library(
    name = "gpu",
    srcs = ["library.cc"],
    deps = [
        ":nccl",
        ":ops",
        "//runtime/cuda/general:kernels_gpu",
        "//runtime/cuda/loader",
        "//third_party:absl",
    ],
    # It defines a function that its dependencies call.
    alwayslink = True,
)
