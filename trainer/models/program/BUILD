load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "program",
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/ops",
        "//trainer/data",
        "//trainer/data:files",
        "//trainer/engine",
        "//trainer/engine:options",
        "//trainer/hub",
        "//trainer/importer",
        "//trainer/importer/archive",
        "//trainer/io",
        "//trainer/models",
        "//trainer/models/folder",
        "//trainer/models/language",
    ],
    alwayslink = True,
)

filegroup(
    name = "taggers",
    testonly = True,
    srcs = glob(["testdata/**"]),
    visibility = ["//trainer/cli:__pkg__"],
)
