load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "options",
    files = [
        "initializers",
        "options",
    ],
    deps = [
        "//autograd",
        "//pipeline",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//sharding",
        "//sharding/params",
        "//trainer/checkpoint:storage",
        "//trainer/machine",
    ],
)

weft_library(
    name = "engine",
    files = [
        "agreement",
        "batch",
        "engine",
        "rank_threads",
        "saver",
        "state_fence",
        "trace",
    ],
    deps = [
        ":options",
        "//autograd",
        "//autograd/ops",
        "//itergraph",
        "//runtime:backend",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//runtime/comm:threads",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/io",
        "//trainer/machine",
    ],
)

weft_test(
    name = "engine_test",
    deps = [
        ":engine",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/testing:op_cases",
        "//pipeline/schedule",
        "//runtime/comm:threads",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/testing:scratch_files",
    ],
)
