package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "planner",
    srcs = [
        "basis.cc",
        "memory_kinds.cc",
        "prediction.cc",
        "report.cc",
        "run_machine.cc",
        "simulate.cc",
    ],
    hdrs = [
        "basis.h",
        "memory_kinds.h",
        "prediction.h",
        "report.h",
        "run_machine.h",
        "simulate.h",
        "units.h",
    ],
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
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/engine",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/machine",
        "//trainer/train:job",
        "//trainer/train/watch",
    ],
)

cc_test(
    name = "simulate_test",
    srcs = ["simulate_test.cc"],
    deps = [
        ":planner",
        "//autograd/base:testing",
        "//autograd/testing",
        "//runtime/plan",
        "//third_party:gtest_main",
        "//trainer/planner/calibrate",
    ],
)
