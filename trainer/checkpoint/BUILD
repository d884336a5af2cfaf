load("//tools:cc.bzl", "facade", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

facade(
    name = "checkpoint",
    hdrs = [
        "checkpoint.h",
        "manifest.h",
        "peers.h",
        "series.h",
    ],
    deps = [":storage"],
)

weft_library(
    name = "storage",
    deps = [
        "//runtime/comm:communicator",
        "//trainer/io",
    ],
)

filegroup(
    name = "stored_versions",
    testonly = True,
    srcs = glob(["testdata/**"]),
)
