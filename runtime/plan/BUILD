package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "plan",
    srcs = [
        "buffers.cc",
        "matching.cc",
        "outline.cc",
        "packing.cc",
        "plan.cc",
        "planner.cc",
        "streams.cc",
        "streams.h",
    ],
    hdrs = [
        "buffers.h",
        "matching.h",
        "outline.h",
        "packing.h",
        "plan.h",
        "planner.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/text",
        "//third_party:absl",
    ],
)

cc_test(
    name = "planner_test",
    srcs = ["planner_test.cc"],
    deps = [
        ":plan",
        "//autograd/analysis",
        "//autograd/base:testing",
        "//autograd/gradient",
        "//autograd/ops",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "matching_test",
    srcs = ["matching_test.cc"],
    deps = [
        ":plan",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_library(
    name = "binding",
    srcs = ["binding.cc"],
    hdrs = ["binding.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//third_party:absl",
    ],
)

cc_library(
    name = "moves",
    srcs = ["moves.cc"],
    hdrs = ["moves.h"],
    deps = [
        ":binding",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:glog",
    ],
)

cc_test(
    name = "moves_test",
    srcs = ["moves_test.cc"],
    deps = [
        ":moves",
        "//autograd/testing",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_library(
    name = "parts",
    srcs = ["parts.cc"],
    hdrs = ["parts.h"],
    deps = [
        ":binding",
        ":moves",
        ":plan",
        "//autograd/base",
        "//autograd/ir",
        "//third_party:absl",
    ],
)
