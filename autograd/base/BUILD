load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "base",
    srcs = glob(["*.cc"]),
    hdrs = glob(
        ["*.h"],
        exclude = ["registry.h"],
    ),
    files = [],
)

weft_library(
    name = "registry",
    files = ["registry"],
)
