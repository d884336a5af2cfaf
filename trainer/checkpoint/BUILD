load("//tools:facade.bzl", "facade")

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

cc_library(
    name = "storage",
    srcs = [
        "checkpoint.cc",
        "disk.cc",
        "manifest.cc",
        "peers.cc",
        "series.cc",
        "shares.cc",
        "writer.cc",
    ],
    hdrs = [
        "checkpoint.h",
        "disk.h",
        "manifest.h",
        "peers.h",
        "series.h",
        "shares.h",
        "writer.h",
    ],
    deps = [
        "//autograd/base",
        "//runtime/comm:communicator",
        "//third_party:absl",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)

filegroup(
    name = "stored_versions",
    testonly = True,
    srcs = glob(["testdata/**"]),
)
