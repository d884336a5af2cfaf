load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "base",
    deps = ["//third_party:absl"],
)
