load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "rules",
    hdrs = ["rule.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd",
        "//autograd/base:registry",
        "//autograd/ops",
    ],
    # Rules register themselves.
    alwayslink = True,
)
