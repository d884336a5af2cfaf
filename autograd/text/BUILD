package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "text",
    srcs = [
        "lexer.cc",
        "lexer.h",
        "parser.cc",
        "printer.cc",
    ],
    hdrs = ["text.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
    ],
)

cc_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    deps = [
        ":text",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
