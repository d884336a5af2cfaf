load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "schedule",
    srcs = [
        "csv.cc",
        "dependencies.cc",
        "dependencies.h",
        "greedy.cc",
        "greedy.h",
        "handcrafted.cc",
        "handcrafted.h",
        "in_flight.h",
        "named.cc",
        "schedule.cc",
        "search.cc",
        "search.h",
        "simulate.cc",
        "validate.cc",
    ],
    hdrs = [
        "csv.h",
        "named.h",
        "schedule.h",
        "simulate.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
    ],
)

# One private header of :schedule, for the rest of Weft.
cc_library(
    name = "in_flight",
    hdrs = ["in_flight.h"],
    visibility = [
        "//pipeline:__pkg__",
        "//trainer/planner/search:__pkg__",
    ],
    deps = [
        ":schedule",
        "//third_party:absl",
    ],
)

weft_library(
    name = "draw",
    srcs = [
        "draw_svg.cc",
        "draw_text.cc",
        "drawing_hints.cc",
        "drawing_hints.h",
    ],
    hdrs = ["draw.h"],
    visibility = ["//visibility:public"],
    deps = [
        ":schedule",
        "//third_party:absl",
    ],
)

weft_test(
    name = "schedule_test",
    deps = [
        ":draw",
        ":schedule",
    ],
)
