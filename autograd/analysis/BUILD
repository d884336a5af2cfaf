package(default_visibility = ["//visibility:public"])

cc_library(
    name = "analysis",
    srcs = [
        "cost_model.cc",
        "liveness.cc",
    ],
    hdrs = [
        "cost_model.h",
        "liveness.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//third_party:absl",
    ],
)
