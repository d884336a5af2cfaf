package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "analysis",
    srcs = [
        "cost_model.cc",
        "liveness.cc",
        "waists.cc",
    ],
    hdrs = [
        "cost_model.h",
        "liveness.h",
        "slices.h",
        "waists.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//third_party:absl",
    ],
)
