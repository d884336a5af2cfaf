load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "analysis",
    deps = [
        "//autograd/ir",
        "//third_party:absl",
    ],
)
