load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "calibrate",
    deps = [
        "//autograd",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//runtime/plan",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/engine",
        "//trainer/engine:options",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/planner",
    ],
)

weft_test(
    name = "calibrate_test",
    deps = [
        ":calibrate",
        "//runtime/comm:threads",
        "//trainer/io",
        "//trainer/machine",
    ],
)
