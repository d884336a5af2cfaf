package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "ir",
    srcs = [
        "builder.cc",
        "collectives.cc",
        "graph.cc",
        "layout.cc",
        "mesh.cc",
        "op.cc",
        "verifier.cc",
    ],
    hdrs = [
        "builder.h",
        "collectives.h",
        "graph.h",
        "layout.h",
        "mesh.h",
        "op.h",
        "op_calls.h",
        "verifier.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

cc_test(
    name = "ir_test",
    srcs = ["ir_test.cc"],
    deps = [
        ":ir",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//autograd/testing",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
