load("//runtime/cpu/math:defs.bzl", "HWY_DEFINES")
load("//tools:cc.bzl", "weft_library")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

# The self-test runs these too.
weft_library(
    name = "testing",
    srcs = [
        "collective_cases.cc",
        "thread_ranks.cc",
    ],
    hdrs = [
        "collective_cases.h",
        "thread_ranks.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/reference",
        "//runtime:executor",
        "//runtime/comm:threads",
        "//runtime/cpu:loops",
        "//runtime/plan",
        "//third_party:absl",
    ],
)

weft_library(
    name = "launch_ranks",
    testonly = True,
    srcs = ["launch_ranks.cc"],
    hdrs = ["launch_ranks.h"],
    deps = [
        "//autograd/testing:status_matchers",
        "//runtime/comm:communicator",
        "//runtime/comm:mpi",
        "//runtime/comm:threads",
        "//third_party:absl",
    ],
)

weft_library(
    name = "math_checks",
    testonly = True,
    srcs = ["math_checks.cc"],
    hdrs = ["math_checks.h"],
    local_defines = HWY_DEFINES,
    deps = [
        "//autograd/base",
        "//runtime/cpu/math:thread_pool",
        "//third_party:gtest",
        "//third_party:hwy",
    ],
)
