package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "plan",
    srcs = [
        "buffers.cc",
        "buffers.h",
        "packing.cc",
        "packing.h",
        "plan.cc",
        "planner.cc",
        "streams.cc",
        "streams.h",
    ],
    hdrs = [
        "plan.h",
        "planner.h",
    ],
    deps = [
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
