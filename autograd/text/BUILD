package(default_visibility = ["//visibility:public"])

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
