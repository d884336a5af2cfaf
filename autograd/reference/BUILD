package(default_visibility = ["//visibility:public"])

cc_library(
    name = "reference",
    srcs = ["interpreter.cc"],
    hdrs = ["interpreter.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
    ],
)
