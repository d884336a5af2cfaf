load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "models",
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/base:registry",
        "//autograd/ops",
        "//pipeline/schedule",
        "//sharding",
        "//third_party:pcre2",
        "//trainer/checkpoint:storage",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/engine:options",
        "//trainer/hub",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models/folder",
    ],
)

weft_test(
    name = "models_test",
    data = ["//trainer/testing:oracle_cases"],
    deps = [
        ":models",
        "//trainer/engine",
        "//trainer/models/folder",
        "//trainer/testing:scratch_files",
    ],
)
