load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//runtime:__subpackages__"])

weft_library(
    name = "cpu",
    srcs = ["device.cc"],
    hdrs = ["device.h"],
    visibility = [
        "//runtime:__subpackages__",
        "//trainer:__subpackages__",
    ],
    deps = [
        ":kernel",
        "//autograd/ir",
        "//runtime/cpu/kernels",
        "//runtime/cpu/math:thread_pool",
    ],
)

# Public, so that users can give their own ops kernels.
weft_library(
    name = "kernel",
    srcs = [
        "kernel.cc",
    ],
    hdrs = ["kernel.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":loops",
        "//autograd/base",
        "//autograd/ir",
        "//runtime:kernel_table",
        "//runtime/cpu/math:thread_pool",
        "//runtime/plan",
        "//third_party:absl",
        "//third_party:hwy",
    ],
)

weft_library(
    name = "loops",
    srcs = ["loops.cc"],
    hdrs = ["loops.h"],
    deps = [
        "//autograd/base",
        "//runtime/cpu/math:thread_pool",
        "//runtime/plan",
        "//third_party:absl",
        "//third_party:glog",
    ],
)
