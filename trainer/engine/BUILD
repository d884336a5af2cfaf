package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "compile",
    srcs = ["compile.cc"],
    hdrs = ["compile.h"],
    deps = [
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/passes",
        "//itergraph:overlap",
        "//pipeline:microbatches",
        "//runtime/cpu",
        "//sharding",
        "//sharding/rules",
        "//third_party:absl",
    ],
)

cc_library(
    name = "host",
    srcs = ["host.cc"],
    hdrs = ["host.h"],
)

cc_library(
    name = "engine",
    srcs = [
        "batch.cc",
        "engine.cc",
        "initializers.cc",
        "programs.cc",
        "rank_threads.cc",
        "rank_threads.h",
    ],
    hdrs = [
        "batch.h",
        "engine.h",
        "initializers.h",
        "programs.h",
    ],
    deps = [
        ":compile",
        ":host",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//runtime:executor",
        "//runtime/comm:communicator",
        "//runtime/comm:threads",
        "//runtime/cpu",
        "//runtime/plan",
        "//third_party:absl",
    ],
)

cc_test(
    name = "engine_test",
    srcs = ["engine_test.cc"],
    deps = [
        ":compile",
        ":engine",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//autograd/reference",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
