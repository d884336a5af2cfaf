load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "rules",
    hdrs = ["rule.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/base",
        "//autograd/base:registry",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
        "//third_party:glog",
    ],
    # Rules register themselves.
    alwayslink = True,
)
