package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "op_cases",
    srcs = ["op_cases.cc"],
    hdrs = ["op_cases.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = [
        "meaning.cc",
        "random_graph.cc",
    ],
    hdrs = [
        "meaning.h",
        "random_graph.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

cc_library(
    name = "op_graphs",
    srcs = ["op_graphs.cc"],
    hdrs = ["op_graphs.h"],
    deps = [
        ":op_cases",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//third_party:absl",
        "//third_party:glog",
    ],
)
