package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "reference",
    srcs = [
        "compare.cc",
        "interpreter.cc",
    ],
    hdrs = [
        "compare.h",
        "interpreter.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//third_party:absl",
    ],
)
