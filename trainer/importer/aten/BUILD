load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "aten",
    deps = [
        "//autograd",
        "//autograd/base:registry",
        "//autograd/ops",
        "//trainer/importer/archive",
    ],
    alwayslink = True,
)
