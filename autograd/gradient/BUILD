load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "gradient",
    deps = [
        "//autograd/base",
        "//autograd/base:registry",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
    ],
    alwayslink = True,
)

weft_test(
    name = "gradient_test",
    deps = [
        ":gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/testing",
        "//autograd/testing:op_cases",
    ],
)
