load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//itergraph:__subpackages__"])

weft_library(
    name = "testing",
    testonly = True,
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/reference",
        "//autograd/testing",
        "//itergraph",
        "//third_party:absl",
    ],
)
