load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "planner",
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/ops",
        "//itergraph",
        "//runtime:backend",
        "//runtime/comm:communicator",
        "//runtime/cuda/choice",
        "//runtime/plan",
        "//sharding/params",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
    ],
)
