cc_library(
    name = "itergraph",
    srcs = [
        "cut_step.cc",
        "edits.cc",
        "iter_graph.cc",
        "landing.cc",
        "landing.h",
        "mirror.cc",
        "mirror.h",
        "move_tail.cc",
        "runner.cc",
        "timeline.cc",
        "timeline.h",
    ],
    hdrs = [
        "cut_step.h",
        "iter_graph.h",
        "move_tail.h",
        "phase.h",
        "runner.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":order",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/text",
        "//third_party:absl",
    ],
)

# The passes on one plain step.
cc_library(
    name = "overlap",
    srcs = [
        "buckets.cc",
        "dead_copies.cc",
        "overlap.cc",
        "split_updates.cc",
    ],
    hdrs = [
        "buckets.h",
        "dead_copies.h",
        "overlap.h",
        "split_updates.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":order",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/passes",
        "//third_party:absl",
    ],
)

cc_library(
    name = "order",
    srcs = [
        "anatomy.cc",
        "reorder.cc",
    ],
    hdrs = [
        "anatomy.h",
        "reorder.h",
    ],
    deps = [
        "//autograd/ir",
        "//autograd/passes",
        "//third_party:absl",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = [
        "plain_loop.cc",
        "toy_step.cc",
    ],
    hdrs = [
        "plain_loop.h",
        "toy_step.h",
    ],
    deps = [
        ":itergraph",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/reference",
        "//autograd/testing",
        "//third_party:absl",
    ],
)

cc_test(
    name = "iter_graph_test",
    srcs = ["iter_graph_test.cc"],
    deps = [
        ":itergraph",
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "move_tail_test",
    srcs = ["move_tail_test.cc"],
    deps = [
        ":itergraph",
        ":overlap",
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "overlap_test",
    srcs = ["overlap_test.cc"],
    deps = [
        ":overlap",
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "property_test",
    srcs = ["property_test.cc"],
    deps = [
        ":itergraph",
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
