cc_library(
    name = "backward",
    srcs = [
        "groups.cc",
        "groups.h",
        "joint_graph.cc",
        "joint_graph.h",
        "runner.cc",
        "signature.cc",
        "split.cc",
    ],
    hdrs = [
        "nest.h",
        "runner.h",
        "signature.h",
        "split.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//third_party:absl",
    ],
)

cc_test(
    name = "backward_test",
    srcs = [
        "property_test.cc",
        "runner_test.cc",
        "split_test.cc",
    ],
    deps = [
        ":backward",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
