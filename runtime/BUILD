load("//tools:cc.bzl", "weft_library", "weft_test")
load("//tools:facade.bzl", "facade")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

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

cc_library(
    name = "kernel_table",
    hdrs = ["kernel_table.h"],
    deps = [
        "//autograd/ir",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

cc_library(
    name = "shared_library",
    hdrs = ["shared_library.h"],
    linkopts = ["-ldl"],
    deps = ["//third_party:absl"],
)

weft_library(
    name = "backend",
    srcs = [
        "backend.cc",
        "profile.cc",
    ],
    hdrs = [
        "backend.h",
        "profile.h",
    ],
    deps = [
        "//autograd/ir",
        "//runtime/comm:communicator",
        "//runtime/plan",
        "//third_party:absl",
    ],
)

weft_library(
    name = "executor",
    srcs = [
        "arena.cc",
        "arena.h",
        "cpu_backend.cc",
        "executor.cc",
        "gather.cc",
        "gather.h",
        "link.cc",
        "prepared_stream.cc",
        "prepared_stream.h",
        "shard.cc",
        "stream_thread.cc",
        "stream_thread.h",
    ],
    hdrs = [
        "cpu_backend.h",
        "executor.h",
        "link.h",
        "shard.h",
    ],
    deps = [
        ":backend",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//runtime/comm:communicator",
        "//runtime/comm:start_thread",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/cpu:loops",
        "//runtime/plan",
        "//third_party:absl",
    ],
)

weft_test(
    name = "executor_test",
    deps = [
        ":executor",
        "//autograd/passes",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//runtime/comm:threads",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/plan",
        "//runtime/testing",
    ],
)
