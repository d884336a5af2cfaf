load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

cuda_kernels(
    name = "kernels",
    srcs = [
        "box_copy.cu",
        "fills.cu",
        "list_maps.cu",
        "maps.cu",
        "reduce.cu",
    ],
    hdrs = [
        "elements.cuh",
        "fills.h",
        "maps.h",
        "monoids.cuh",
        "parts.h",
        "reduce.h",
        "walk.h",
    ],
    deps = ["//autograd/base"],
)

cc_library(
    name = "mover",
    hdrs = ["mover.h"],
    deps = [
        ":kernels",
        "//autograd/base",
        "//runtime/cuda:kernel",
        "//runtime/plan",
        "//third_party:absl",
    ],
)

weft_library(
    name = "ops",
    srcs = [
        "binding.cc",
        "binding.h",
        "copies.cc",
        "elementwise.cc",
        "foreach.cc",
        "reductions.cc",
        "sources.cc",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":kernels",
        ":mover",
        "//autograd/base",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/cuda/device",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

cc_library(
    name = "gpu",
    deps = [
        ":kernels_gpu",
        ":ops",
    ],
)

cc_library(
    name = "emulated",
    testonly = True,
    deps = [
        ":kernels_emulated",
        ":ops",
    ],
)

weft_test(
    name = "ops_test",
    srcs = ["ops_test.cc"],
    deps = [
        ":emulated",
        "//autograd/testing:op_cases",
        "//runtime/cuda:kernel",
        "//runtime/cuda/testing",
    ],
)

weft_test(
    name = "parts_test",
    srcs = ["parts_test.cc"],
    deps = [
        ":kernels",
        ":kernels_emulated",
        "//runtime/plan",
    ],
)
