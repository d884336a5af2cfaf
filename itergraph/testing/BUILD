load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//itergraph:__subpackages__"])

weft_library(
    name = "testing",
    testonly = True,
    deps = [
        "//autograd",
        "//autograd/testing",
        "//itergraph",
    ],
)
