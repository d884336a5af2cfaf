cc_library(
    name = "rules",
    srcs = [
        "elementwise.cc",
        "layers.cc",
        "products.cc",
        "rule.cc",
        "shapes.cc",
        "support.cc",
        "support.h",
        "updates.cc",
    ],
    hdrs = ["rule.h"],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
        "//third_party:glog",
    ],
    # Rules register themselves.
    alwayslink = True,
)
