load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "testing",
    testonly = True,
    deps = [
        "//autograd",
        "//autograd/testing",
        "//itergraph",
    ],
)
