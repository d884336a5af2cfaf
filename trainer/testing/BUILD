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
    data = [
        ":oracle_cases",
        "//trainer:weft",
    ],
    files = [
        "oracle",
        "run_weft",
        "tiny_run",
    ],
    deps = [
        ":scratch_files",
        "//autograd/testing:status_matchers",
        "//third_party:gtest",
        "//trainer/io",
    ],
)

weft_library(
    name = "mock_hub",
    testonly = True,
    files = [
        "hub_fixture",
        "mock_hub",
    ],
    deps = [
        ":scratch_files",
        "//autograd/testing:status_matchers",
        "//third_party:gtest",
        "//trainer/hub",
        "//trainer/io",
    ],
)
