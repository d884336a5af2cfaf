load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "testing",
    testonly = True,
    files = [
        "fusable_chains",
        "meaning",
        "random_graph",
    ],
    deps = [
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//autograd/text",
    ],
)

# The self-test runs these too.
weft_library(
    name = "op_cases",
    files = [
        "indexing_cases",
        "op_cases",
        "op_graphs",
    ],
    deps = [
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//autograd/text",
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
