load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "reference",
    deps = [
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
    ],
)
