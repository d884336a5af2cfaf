package(default_visibility = ["//visibility:public"])

cc_library(
    name = "gradient",
    srcs = [
        "gradient.cc",
        "optimizer.cc",
    ],
    hdrs = [
        "gradient.h",
        "optimizer.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
    ],
)
