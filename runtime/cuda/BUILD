load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//runtime:__subpackages__"])

weft_library(
    name = "kernel",
    deps = [
        "//autograd",
        "//runtime/cuda/choice",
        "//runtime/cuda/device",
        "//runtime/plan",
        "//third_party:cuda",
    ],
)

# Link this to let an engine use GPUs. The program still starts on a host that has no driver.
cc_library(
    name = "gpu",
    visibility = ["//visibility:public"],
    deps = [
        "//runtime/cuda/attention:gpu",
        "//runtime/cuda/cudnn",
        "//runtime/cuda/executor",
        "//runtime/cuda/experts:kernels_gpu",
        "//runtime/cuda/experts:ops",
        "//runtime/cuda/fusion:interpreter_gpu",
        "//runtime/cuda/fusion:ops",
        "//runtime/cuda/general:kernels_gpu",
        "//runtime/cuda/general:ops",
        "//runtime/cuda/layers:kernels_gpu",
        "//runtime/cuda/layers:ops",
        "//runtime/cuda/nccl:gpu",
        "//runtime/cuda/products:gpu",
        "//runtime/cuda/spatial:kernels_gpu",
        "//runtime/cuda/spatial:ops",
        "//third_party:cudart",
    ],
)

# The same on emulated GPUs.
cc_library(
    name = "emulated",
    testonly = True,
    visibility = ["//visibility:public"],
    deps = [
        "//runtime/cuda/executor",
        "//runtime/cuda/experts:kernels_emulated",
        "//runtime/cuda/experts:ops",
        "//runtime/cuda/fusion:ops",
        "//runtime/cuda/general:kernels_emulated",
        "//runtime/cuda/general:ops",
        "//runtime/cuda/layers:kernels_emulated",
        "//runtime/cuda/layers:ops",
        "//runtime/cuda/testing:stand_ins",
        "//runtime/cuda/testing/emulator",
    ],
)
