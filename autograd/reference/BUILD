load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "reference",
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//third_party:absl",
    ],
)
