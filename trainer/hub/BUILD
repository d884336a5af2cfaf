load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

# What tells a hub model from a folder, without the code that downloads.
weft_library(
    name = "names",
    srcs = [
        "hub_cache_path.cc",
        "hub_name.cc",
    ],
    hdrs = [
        "hub_cache_path.h",
        "hub_name.h",
    ],
    deps = [
        "//third_party:absl",
        "//trainer/io",
    ],
)

weft_library(
    name = "hub",
    srcs = glob(
        ["*.cc"],
        exclude = [
            "hub_*",
            "*_test.cc",
        ],
    ),
    hdrs = glob(
        ["*.h"],
        exclude = ["hub_*"],
    ),
    deps = [
        ":names",
        "//autograd/base",
        "//runtime:shared_library",
        "//third_party:absl",
        "//third_party:curl",
        "//trainer/io",
        "//trainer/models/families",
        "//trainer/models/folder",
    ],
)

weft_test(
    name = "hub_test",
    deps = [
        ":hub",
        ":names",
        "//trainer/io",
        "//trainer/models/folder",
        "//trainer/testing:mock_hub",
        "//trainer/testing:scratch_files",
    ],
)
