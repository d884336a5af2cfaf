load("//third_party/cuda:defs.bzl", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

FAMILIES = [
    "activations",
    "column_sums",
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
    hdrs = [family + ".h" for family in FAMILIES] + [
        "column_sums.cuh",
        "tile.cuh",
    ],
    deps = [
        "//autograd/base",
        "//runtime/cuda/choice:grids",
        "//runtime/cuda/general:kernels",
    ],
)

weft_library(
    name = "ops",
    files = [
        "layer_ops",
        "random_ops",
        "summing_kernel",
        "update_ops",
    ],
    deps = [
        ":kernels",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/cuda/choice",
        "//runtime/cuda/choice:grids",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "layers_test",
    deps = [
        ":kernels_emulated",
        ":ops",
        "//autograd/testing:op_cases",
        "//runtime/cuda/testing",
        "//runtime/cuda/testing/emulator",
    ],
)
