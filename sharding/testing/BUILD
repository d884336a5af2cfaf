load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//sharding:__pkg__"])

weft_library(
    name = "testing",
    srcs = [
        "case.cc",
        "compose.cc",
        "compose.h",
        "judge.cc",
        "translate.cc",
        "translate.h",
    ],
    hdrs = [
        "case.h",
        "judge.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/reference",
        "//sharding",
        "//sharding/rules",
        "//third_party:absl",
        "//third_party:json",
    ],
)

weft_library(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        ":testing",
        "//autograd/base",
        "//third_party:absl",
    ],
)

weft_test(
    name = "cases_test",
    deps = [
        ":testing",
    ],
)
