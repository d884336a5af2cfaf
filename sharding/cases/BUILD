package(default_visibility = ["//sharding:__pkg__"])

cc_library(
    name = "cases",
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

cc_library(
    name = "main",
    srcs = ["main.cc"],
    deps = [
        ":cases",
        "//autograd/base",
        "//third_party:absl",
    ],
)

cc_test(
    name = "cases_test",
    srcs = ["cases_test.cc"],
    deps = [
        ":cases",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
