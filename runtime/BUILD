load("//tools:cc.bzl", "facade", "weft_library", "weft_test")

facade(
    name = "runtime",
    hdrs = [
        "backend.h",
        "cpu_backend.h",
        "executor.h",
        "link.h",
        "profile.h",
        "shard.h",
        "//runtime/comm:communicator.h",
        "//runtime/comm:threads.h",
        "//runtime/cpu:kernel.h",
        "//runtime/cpu/math:thread_pool.h",
        "//runtime/plan:binding.h",
        "//runtime/plan:plan.h",
        "//runtime/plan:planner.h",
    ],
    deps = [
        ":backend",
        ":executor",
        "//runtime/comm:threads",
        "//runtime/cpu:kernel",
    ],
)

weft_library(
    name = "kernel_table",
    files = ["kernel_table"],
    deps = ["//autograd"],
)

weft_library(
    name = "sort_key",
    files = ["sort_key"],
)

weft_library(
    name = "shared_library",
    files = ["shared_library"],
    linkopts = ["-ldl"],
)

weft_library(
    name = "backend",
    files = [
        "backend",
        "profile",
    ],
    deps = [
        "//autograd",
        "//runtime/comm:communicator",
        "//runtime/plan",
    ],
)

weft_library(
    name = "executor",
    files = [
        "arena",
        "cpu_backend",
        "executor",
        "gather",
        "link",
        "prepared_stream",
        "shard",
        "stream_thread",
    ],
    deps = [
        ":backend",
        "//autograd",
        "//runtime/comm:communicator",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/cpu:loops",
        "//runtime/plan",
    ],
)

weft_test(
    name = "executor_test",
    deps = [
        ":executor",
        "//autograd/testing:op_cases",
        "//runtime/comm:threads",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//runtime/testing",
    ],
)
