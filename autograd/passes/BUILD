load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "passes",
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

weft_test(
    name = "passes_test",
    deps = [
        ":passes",
        "//autograd/analysis",
        "//autograd/gradient",
        "//autograd/ops",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
    ],
)
