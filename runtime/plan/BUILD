load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

weft_library(
    name = "plan",
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

weft_test(
    name = "plan_test",
    deps = [
        ":plan",
        "//autograd/analysis",
        "//autograd/gradient",
        "//autograd/ops",
        "//autograd/testing",
        "//autograd/text",
    ],
)
