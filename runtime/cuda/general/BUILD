load("//third_party/cuda:defs.bzl", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

cuda_kernels(
    name = "kernels",
    srcs = [
        "box_copy.cu",
        "fills.cu",
        "gather.cu",
        "list_maps.cu",
        "reduce.cu",
        "scan.cu",
        "sort.cu",
    ],
    hdrs = [
        "elements.cuh",
        "fills.h",
        "indexing.h",
        "list_maps.h",
        "merge_sort.cuh",
        "monoids.cuh",
        "parts.h",
        "reduce.h",
        "walk.h",
    ],
    deps = ["//runtime:sort_key"],
)

weft_library(
    name = "mover",
    files = ["mover"],
    deps = [
        ":kernels",
        "//runtime/cuda:kernel",
        "//runtime/plan",
    ],
)

weft_library(
    name = "ops",
    files = [
        "binding",
        "copies",
        "foreach",
        "indexing_ops",
        "reductions",
        "sources",
    ],
    deps = [
        ":kernels",
        ":mover",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/cuda/device",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "general_test",
    deps = [
        ":kernels",
        ":kernels_emulated",
        ":ops",
        "//autograd/testing:op_cases",
        "//runtime/cuda:kernel",
        "//runtime/cuda/fusion:interpreter_emulated",
        "//runtime/cuda/fusion:ops",
        "//runtime/cuda/testing",
        "//runtime/plan",
    ],
)
