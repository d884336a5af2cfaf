package(default_visibility = ["//:__subpackages__"])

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

cc_test(
    name = "gradient_test",
    srcs = ["gradient_test.cc"],
    deps = [
        ":gradient",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
