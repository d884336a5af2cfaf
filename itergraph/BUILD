load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "itergraph",
    srcs = [
        "cut_step.cc",
        "edits.cc",
        "iter_graph.cc",
        "move_placement.cc",
        "move_placement.h",
        "move_tail.cc",
        "phase_graphs.cc",
        "phase_graphs.h",
        "runner.cc",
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
weft_library(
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

weft_library(
    name = "order",
    srcs = [
        "reorder.cc",
        "step_analysis.cc",
    ],
    hdrs = [
        "reorder.h",
        "step_analysis.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/ir",
        "//autograd/passes",
        "//third_party:absl",
    ],
)

weft_test(
    name = "itergraph_test",
    deps = [
        ":itergraph",
        ":overlap",
        "//autograd/testing",
        "//autograd/text",
        "//itergraph/testing",
    ],
)
