load("//tools:cc.bzl", "weft_library", "weft_test")
load(":defs.bzl", "simd_library")

package(default_visibility = ["//runtime:__subpackages__"])

cc_library(
    name = "sizes",
    hdrs = [
        "sizes.h",
        "tile.h",
    ],
    visibility = ["//visibility:private"],
    deps = ["//autograd/base"],
)

cc_library(
    name = "simd",
    textual_hdrs = [
        "simd-inl.h",
        "tile-inl.h",
    ],
    visibility = ["//visibility:private"],
    deps = [
        ":sizes",
        "//autograd/base",
        "//third_party:hwy",
    ],
)

simd_library(
    name = "gemm",
    srcs = [
        "gemm.cc",
        "gemm_engines.h",
        "gemm_highway.cc",
        "gemm_onednn.cc",
    ],
    hdrs = ["gemm.h"],
    deps = [
        ":elementwise",
        ":sizes",
        ":thread_pool",
        "//runtime:shared_library",
        "//third_party:onednn",
    ],
)

simd_library(
    name = "attention",
    srcs = [
        "attention.cc",
        "attention_grad.cc",
        "attention_plan.h",
    ],
    hdrs = ["attention.h"],
    textual_hdrs = ["attention-inl.h"],
    deps = [
        ":sizes",
        ":thread_pool",
        "//autograd/base",
    ],
)

simd_library(
    name = "activation",
    srcs = ["activation.cc"],
    hdrs = ["activation.h"],
    deps = [
        ":sizes",
        ":thread_pool",
    ],
)

simd_library(
    name = "dropout",
    srcs = ["dropout.cc"],
    hdrs = ["dropout.h"],
    deps = ["//autograd/base"],
)

simd_library(
    name = "elementwise",
    srcs = ["elementwise.cc"],
    hdrs = ["elementwise.h"],
    deps = [
        ":sizes",
        ":thread_pool",
    ],
)

simd_library(
    name = "embedding",
    srcs = ["embedding.cc"],
    hdrs = ["embedding.h"],
    deps = [
        ":sizes",
        ":thread_pool",
    ],
)

simd_library(
    name = "norm",
    srcs = ["norm.cc"],
    hdrs = ["norm.h"],
    deps = [
        ":sizes",
        ":thread_pool",
    ],
)

simd_library(
    name = "optimizer",
    srcs = ["optimizer.cc"],
    hdrs = ["optimizer.h"],
)

simd_library(
    name = "rotary",
    srcs = ["rotary.cc"],
    hdrs = ["rotary.h"],
    deps = [
        ":sizes",
        ":thread_pool",
    ],
)

simd_library(
    name = "softmax",
    srcs = ["softmax.cc"],
    hdrs = ["softmax.h"],
    deps = [
        ":sizes",
        ":thread_pool",
    ],
)

cc_binary(
    name = "math_benchmark",
    srcs = ["math_benchmark.cc"],
    deps = [
        ":activation",
        ":attention",
        ":dropout",
        ":elementwise",
        ":embedding",
        ":gemm",
        ":norm",
        ":optimizer",
        ":rotary",
        ":softmax",
        ":thread_pool",
        "//autograd/base",
        "//third_party:absl",
        "//third_party:benchmark",
    ],
)

weft_library(
    name = "thread_pool",
    srcs = [
        "cores.cc",
        "thread_pool.cc",
    ],
    hdrs = [
        "cores.h",
        "thread_pool.h",
    ],
    deps = [
        ":sizes",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

weft_test(
    name = "math_test",
    optimize = True,
    deps = [
        ":activation",
        ":attention",
        ":dropout",
        ":elementwise",
        ":embedding",
        ":gemm",
        ":norm",
        ":optimizer",
        ":rotary",
        ":softmax",
        ":thread_pool",
        "//runtime/testing:math_checks",
    ],
)
