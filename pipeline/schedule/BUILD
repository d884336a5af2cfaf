load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "schedule",
    hdrs = [
        "csv.h",
        "named.h",
        "schedule.h",
        "simulate.h",
    ],
    files = [
        "csv",
        "dependencies",
        "greedy",
        "handcrafted",
        "in_flight",
        "named",
        "pairs",
        "schedule",
        "search",
        "simulate",
        "validate",
    ],
    visibility = ["//visibility:public"],
)

# Two private headers of :schedule, for the rest of Weft.
weft_library(
    name = "in_flight",
    hdrs = [
        "in_flight.h",
        "pairs.h",
    ],
    files = ["in_flight"],
    visibility = [
        "//pipeline:__pkg__",
        "//trainer/planner/search:__pkg__",
    ],
    deps = [":schedule"],
)

weft_library(
    name = "draw",
    hdrs = ["draw.h"],
    files = [
        "draw",
        "draw_svg",
        "draw_text",
        "drawing_hints",
    ],
    visibility = ["//visibility:public"],
    deps = [":schedule"],
)

weft_test(
    name = "schedule_test",
    deps = [
        ":draw",
        ":in_flight",
        ":schedule",
    ],
)
