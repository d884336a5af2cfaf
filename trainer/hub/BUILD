package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "model_config",
    srcs = ["model_config.cc"],
    hdrs = ["model_config.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:json",
    ],
)

cc_library(
    name = "model_folder",
    srcs = ["model_folder.cc"],
    hdrs = ["model_folder.h"],
    deps = [
        ":model_config",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:safetensors",
    ],
)

cc_test(
    name = "hub_test",
    size = "small",
    srcs = ["hub_test.cc"],
    deps = [
        ":model_config",
        ":model_folder",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:safetensors",
        "//trainer/io:testing",
    ],
)
