load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["registry.h"],
    ),
    deps = ["//third_party:absl"],
)

weft_library(
    name = "registry",
    srcs = [],
    hdrs = ["registry.h"],
    deps = ["//third_party:glog"],
)
