package(default_visibility = [
    "//pipeline:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "microbatches",
    srcs = [
        "split_microbatches.cc",
        "unroll.cc",
    ],
    hdrs = ["microbatches.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//third_party:absl",
    ],
)

cc_test(
    name = "microbatches_test",
    srcs = ["microbatches_test.cc"],
    deps = [
        ":microbatches",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
