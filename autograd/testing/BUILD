load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "testing",
    testonly = True,
    srcs = [
        "meaning.cc",
        "random_graph.cc",
    ],
    hdrs = [
        "meaning.h",
        "random_graph.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

# The self-test runs these too.
weft_library(
    name = "op_cases",
    srcs = [
        "op_cases.cc",
        "op_graphs.cc",
    ],
    hdrs = [
        "op_cases.h",
        "op_graphs.h",
    ],
    deps = [
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

cc_library(
    name = "status_matchers",
    testonly = True,
    hdrs = ["status_matchers.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
