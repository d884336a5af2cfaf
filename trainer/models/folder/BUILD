load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "folder",
    deps = [
        "//autograd/base:registry",
        "//trainer/hub/names",
        "//trainer/io",
    ],
)

weft_test(
    name = "folder_test",
    deps = [
        ":folder",
        "//trainer/io",
        "//trainer/models/families",
        "//trainer/testing:scratch_files",
    ],
)
