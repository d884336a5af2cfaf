load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "config",
    srcs = [
        "foreign_keys.cc",
        "foreign_keys.h",
        "keys.cc",
        "run_config.cc",
    ],
    hdrs = [
        "keys.h",
        "run_config.h",
    ],
    deps = [
        ":data_format",
        ":toml",
        "//autograd/base",
        "//autograd/gradient",
        "//third_party:absl",
        "//trainer/engine:options",
        "//trainer/hub:names",
        "//trainer/io",
    ],
)

weft_library(
    name = "data_format",
    srcs = [],
    hdrs = ["data_format.h"],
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
    srcs = [
        "spelling.cc",
        "toml.cc",
    ],
    hdrs = [
        "spelling.h",
        "toml.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//third_party:toml",
        "//trainer/io",
    ],
)
