load("//runtime/cpu/math:defs.bzl", "HWY_DEFINES")
load("//tools:cc.bzl", "weft_library", "weft_test")

# Highway compiles each file once for each target by including it again, so these cannot be joined.
cc_library(
    name = "vector_loops",
    srcs = [
        "depthwise.cc",
        "pooling.cc",
    ],
    hdrs = [
        "depthwise.h",
        "pooling.h",
    ],
    local_defines = HWY_DEFINES,
    deps = [
        "//autograd/ops",
        "//runtime/cpu/math",
        "//runtime/cpu/math:sizes",
        "//third_party:hwy",
    ],
)

weft_library(
    name = "spatial",
    files = [
        "convolution_ops",
        "convolution_piece",
        "pooling_ops",
    ],
    visibility = ["//runtime/cpu:__pkg__"],
    deps = [
        ":vector_loops",
        "//autograd/ops",
        "//runtime:shared_library",
        "//runtime/cpu:kernel",
        "//runtime/cpu/math",
        "//runtime/cpu/math:sizes",
        "//runtime/plan",
        "//third_party:onednn",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "spatial_test",
    deps = [
        "//autograd/ops",
        "//autograd/testing:op_cases",
        "//runtime/cpu/math:thread_pool",
        "//runtime/testing",
    ],
)
