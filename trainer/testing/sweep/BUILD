load("//tools:cc.bzl", "weft_test")

weft_test(
    name = "sweep_test",
    srcs = [
        "draw.cc",
        "draw.h",
        "sweep_test.cc",
    ],
    deps = [
        "//pipeline/schedule",
        "//trainer/config",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/planner",
        "//trainer/train",
    ],
)

weft_test(
    name = "long_sequences_test",
    srcs = ["long_sequences_test.cc"],
    data = ["//benchmarks:workloads.json"],
    deps = [
        "//trainer/io",
        "//trainer/testing:run_weft",
        "//trainer/testing:scratch_files",
    ],
)
