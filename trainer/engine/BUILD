load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "engine",
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//itergraph",
        "//pipeline",
        "//runtime:backend",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//runtime/comm:start_thread",
        "//runtime/comm:threads",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//sharding/params",
        "//third_party:absl",
        "//third_party:glog",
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
        "//autograd/analysis",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//pipeline/schedule",
        "//runtime/comm:threads",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)
