package(default_visibility = [
    "//itergraph:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "overlap",
    srcs = ["overlap.cc"],
    hdrs = ["overlap.h"],
    deps = [
        "//autograd/analysis",
        "//autograd/passes",
        "//third_party:absl",
    ],
)

cc_test(
    name = "overlap_test",
    srcs = ["overlap_test.cc"],
    deps = [
        ":overlap",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
