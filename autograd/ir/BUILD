load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "ir",
    deps = [
        "//autograd/base",
        "//autograd/base:registry",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

weft_test(
    name = "ir_test",
    deps = [
        ":ir",
        "//autograd/analysis",
        "//autograd/ops",
        "//autograd/testing",
        "//autograd/text",
    ],
)
