load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "ir",
    deps = ["//autograd/base:registry"],
)

weft_test(
    name = "ir_test",
    deps = ["//autograd/analysis"],
)
