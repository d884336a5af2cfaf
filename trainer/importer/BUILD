load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "importer",
    deps = [
        "//autograd",
        "//trainer/engine:options",
        "//trainer/importer/archive",
        "//trainer/importer/aten",
    ],
)
