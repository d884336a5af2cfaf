load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

FAMILIES = [
    "activations",
    "embedding",
    "losses",
    "norms",
    "random",
    "rotary",
    "updates",
]

cuda_kernels(
    name = "kernels",
    srcs = [family + ".cu" for family in FAMILIES],
    hdrs = [family + ".h" for family in FAMILIES] + ["tile.cuh"],
    deps = ["//autograd/base"],
)

weft_library(
    name = "ops",
    srcs = [
        "layer_ops.cc",
        "random_ops.cc",
        "update_ops.cc",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":kernels",
        "//autograd/ops",
        "//runtime/cuda:kernel",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

cc_library(
    name = "gpu",
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":kernels_gpu",
        ":ops",
    ],
)

cc_library(
    name = "emulated",
    testonly = True,
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":kernels_emulated",
        ":ops",
    ],
)

weft_test(
    name = "layers_test",
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":emulated",
        "//autograd/reference",
        "//autograd/testing:op_cases",
        "//runtime/cuda/emulator",
        "//runtime/cuda/testing",
    ],
)
