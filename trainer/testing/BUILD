load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

filegroup(
    name = "oracle_cases",
    testonly = True,
    srcs = glob(["oracle_cases/**"]),
)

cc_library(
    name = "scratch_files",
    testonly = True,
    hdrs = ["scratch_files.h"],
    deps = [
        "//autograd/testing:status_matchers",
        "//third_party:gtest",
        "//trainer/io",
    ],
)

weft_library(
    name = "run_weft",
    testonly = True,
    srcs = [
        "oracle.cc",
        "run_weft.cc",
    ],
    hdrs = [
        "oracle.h",
        "run_weft.h",
        "tiny_run.h",
    ],
    data = [
        ":oracle_cases",
        "//trainer:weft",
    ],
    deps = [
        ":scratch_files",
        "//autograd/testing:status_matchers",
        "//third_party:absl",
        "//third_party:glog",
        "//third_party:gtest",
        "//trainer/io",
    ],
)

weft_library(
    name = "mock_hub",
    testonly = True,
    srcs = ["mock_hub.cc"],
    hdrs = [
        "hub_fixture.h",
        "mock_hub.h",
    ],
    deps = [
        ":scratch_files",
        "//autograd/testing:status_matchers",
        "//third_party:absl",
        "//third_party:glog",
        "//third_party:gtest",
        "//trainer/hub",
        "//trainer/io",
    ],
)
