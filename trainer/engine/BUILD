package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "compile",
    srcs = ["compile.cc"],
    hdrs = ["compile.h"],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/passes",
        "//itergraph:overlap",
        "//pipeline",
        "//runtime/cpu",
        "//sharding",
        "//sharding/params",
        "//sharding/rules",
        "//third_party:absl",
        "//trainer/machine",
    ],
)

cc_library(
    name = "fit",
    srcs = ["fit.cc"],
    hdrs = ["fit.h"],
    deps = [
        ":compile",
        "//autograd/base",
        "//autograd/passes",
        "//third_party:absl",
        "//third_party:glog",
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
        "agreement.cc",
        "agreement.h",
        "batch.cc",
        "device.cc",
        "engine.cc",
        "initializers.cc",
        "programs.cc",
        "rank_threads.cc",
        "rank_threads.h",
        "refusal.cc",
        "saver.cc",
        "saver.h",
        "state_fence.cc",
        "state_fence.h",
        "trace.cc",
        "trace.h",
    ],
    hdrs = [
        "batch.h",
        "device.h",
        "engine.h",
        "initializers.h",
        "options.h",
        "programs.h",
        "refusal.h",
    ],
    deps = [
        ":compile",
        ":fit",
        ":host",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//itergraph",
        "//pipeline",
        "//pipeline/schedule",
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
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/machine",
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
        "//pipeline/schedule",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "faults_test",
    srcs = ["faults_test.cc"],
    deps = [
        ":engine",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//autograd/testing",
        "//pipeline/schedule",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "overlap_test",
    srcs = ["overlap_test.cc"],
    deps = [
        ":engine",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
    ],
)

cc_test(
    name = "save_test",
    srcs = ["save_test.cc"],
    deps = [
        ":engine",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//runtime/comm:threads",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/checkpoint:storage",
        "//trainer/io:file",
        "//trainer/io:safetensors",
        "//trainer/io:testing",
    ],
)
