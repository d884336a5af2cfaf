load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "options",
    srcs = ["initializers.cc"],
    hdrs = [
        "initializers.h",
        "options.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/passes",
        "//pipeline",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//sharding/params",
        "//third_party:absl",
        "//trainer/checkpoint:storage",
        "//trainer/machine",
    ],
)

weft_library(
    name = "engine",
    srcs = [
        "agreement.cc",
        "batch.cc",
        "engine.cc",
        "rank_threads.cc",
        "saver.cc",
        "state_fence.cc",
        "trace.cc",
    ],
    hdrs = [
        "agreement.h",
        "batch.h",
        "engine.h",
        "rank_threads.h",
        "saver.h",
        "state_fence.h",
        "trace.h",
    ],
    deps = [
        ":options",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//itergraph",
        "//runtime:backend",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//runtime/comm:start_thread",
        "//runtime/comm:threads",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//third_party:absl",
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
        "//trainer/machine",
        "//trainer/testing:scratch_files",
    ],
)
