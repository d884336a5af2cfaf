load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "itergraph",
    hdrs = [
        "cut_step.h",
        "iter_graph.h",
        "move_tail.h",
        "phase.h",
        "runner.h",
    ],
    files = [
        "cut_step",
        "edits",
        "iter_graph",
        "move_placement",
        "move_tail",
        "phase",
        "runner",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":order",
        "//autograd",
        "//autograd/analysis",
    ],
)

# The passes on one plain step.
weft_library(
    name = "overlap",
    hdrs = [
        "buckets.h",
        "dead_copies.h",
        "overlap.h",
        "split_updates.h",
    ],
    files = [
        "buckets",
        "dead_copies",
        "overlap",
        "split_updates",
    ],
    visibility = ["//visibility:public"],
    deps = [
        ":order",
        "//autograd",
        "//autograd/passes",
    ],
)

weft_library(
    name = "order",
    files = [
        "reorder",
        "step_analysis",
    ],
    deps = ["//autograd"],
)

weft_test(
    name = "itergraph_test",
    deps = [
        ":itergraph",
        ":overlap",
        "//itergraph/testing",
    ],
)
