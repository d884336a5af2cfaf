package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "environment",
    hdrs = ["environment.h"],
)

cc_library(
    name = "file",
    srcs = [
        "checksum.cc",
        "file.cc",
        "path.cc",
        "text.cc",
    ],
    hdrs = [
        "checksum.h",
        "file.h",
        "path.h",
        "run_files.h",
        "text.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
    ],
)

cc_library(
    name = "json",
    srcs = ["json.cc"],
    hdrs = ["json.h"],
    deps = [
        ":file",
        "//autograd/base",
        "//third_party:absl",
        "//third_party:json",
    ],
)

cc_library(
    name = "safetensors",
    srcs = ["safetensors.cc"],
    hdrs = ["safetensors.h"],
    deps = [
        ":file",
        ":json",
        "//autograd/base",
        "//third_party:absl",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":file",
        "//autograd/base:testing",
        "//third_party:gtest",
    ],
)

cc_test(
    name = "io_test",
    size = "small",
    srcs = ["io_test.cc"],
    deps = [
        ":file",
        ":json",
        ":safetensors",
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
