load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "planner",
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/passes",
        "//itergraph",
        "//runtime:backend",
        "//runtime/comm:communicator",
        "//runtime/plan",
        "//sharding/params",
        "//third_party:absl",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
    ],
)

weft_test(
    name = "simulate_test",
    deps = [
        ":planner",
        "//autograd/testing",
        "//runtime/plan",
        "//trainer/planner/calibrate",
    ],
)
