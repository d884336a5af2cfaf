load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

weft_library(
    name = "plan",
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/ops",
    ],
)

weft_test(
    name = "plan_test",
    deps = [
        ":plan",
        "//autograd/analysis",
    ],
)
