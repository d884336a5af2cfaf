package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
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
        ":spelling",
        ":toml",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/hub:hub_name",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)

cc_library(
    name = "spelling",
    srcs = ["spelling.cc"],
    hdrs = ["spelling.h"],
    deps = [
        "//third_party:absl",
        "//trainer/io:json",
    ],
)

cc_library(
    name = "toml",
    srcs = ["toml.cc"],
    hdrs = ["toml.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//third_party:toml",
        "//trainer/io:json",
    ],
)

cc_test(
    name = "config_test",
    size = "small",
    srcs = ["config_test.cc"],
    deps = [
        ":config",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:file",
        "//trainer/io:testing",
    ],
)
