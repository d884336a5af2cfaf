load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "passes",
    deps = [
        "//autograd/analysis",
        "//autograd/ir",
        "//autograd/ops",
    ],
)

weft_test(
    name = "passes_test",
    deps = [
        ":passes",
        "//autograd/analysis",
        "//autograd/testing:op_cases",
    ],
)
