load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "config",
    files = [
        "foreign_keys",
        "keys",
        "run_config",
    ],
    deps = [
        ":data_format",
        ":toml",
        "//autograd",
        "//trainer/engine:options",
        "//trainer/hub/names",
        "//trainer/io",
    ],
)

weft_library(
    name = "data_format",
    files = ["data_format"],
)

weft_test(
    name = "config_test",
    deps = [
        ":config",
        "//trainer/testing:scratch_files",
    ],
)

# What run files and machine files share.
weft_library(
    name = "toml",
    files = [
        "spelling",
        "toml",
    ],
    deps = [
        "//third_party:toml",
        "//trainer/io",
    ],
)
