load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "analysis",
    deps = [
        "//autograd/ir",
        "//third_party:absl",
    ],
)

weft_test(
    name = "analysis_test",
    deps = [
        ":analysis",
        "//autograd/testing",
    ],
)
