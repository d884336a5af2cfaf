load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "analysis",
    deps = ["//autograd/ir"],
)

weft_test(
    name = "analysis_test",
    deps = [":analysis"],
)
