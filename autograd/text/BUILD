load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "text",
    hdrs = ["text.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
    ],
)

weft_test(
    name = "text_test",
    deps = [
        ":text",
        "//autograd/testing",
        "//autograd/testing:op_cases",
    ],
)
