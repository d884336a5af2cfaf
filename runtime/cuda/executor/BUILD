load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

cc_library(
    name = "survey",
    srcs = ["survey.cc"],
    hdrs = ["survey.h"],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//autograd/base",
        "//runtime:backend",
        "//runtime/cuda:kernel",
        "//runtime/cuda/nccl",
        "//runtime/cuda/products:cublaslt",
        "//third_party:absl",
        "//third_party:cuda",
    ],
)

cc_library(
    name = "call_guard",
    srcs = ["call_guard.cc"],
    hdrs = ["call_guard.h"],
    deps = [
        "//runtime/comm:collective",
        "//runtime/comm:communicator",
        "//third_party:absl",
    ],
)

cc_library(
    name = "executor",
    srcs = [
        "backend.cc",
        "gpu_plan.cc",
        "gpu_plan.h",
        "handles.h",
        "launch_order.cc",
        "launch_order.h",
        "memory.cc",
        "memory.h",
        "program.cc",
        "program.h",
        "range.h",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":call_guard",
        ":survey",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//runtime:backend",
        "//runtime/cuda:kernel",
        "//runtime/cuda/attention:cudnn",
        "//runtime/cuda/attention:fallback",
        "//runtime/cuda/nccl",
        "//runtime/plan",
        "//third_party:absl",
        "//third_party:cuda",
        "//third_party:nvtx",
    ],
    # The back end registers itself.
    alwayslink = True,
)

cc_test(
    name = "survey_test",
    srcs = ["survey_test.cc"],
    linkstatic = True,
    deps = [
        ":survey",
        "//autograd/base:testing",
        "//runtime/cuda/nccl",
        "//runtime/cuda/products:cublaslt",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "executor_test",
    srcs = ["executor_test.cc"],
    linkstatic = True,
    deps = [
        "//autograd/base:testing",
        "//autograd/ops",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//runtime:testing",
        "//runtime/cpu",
        "//runtime/cuda:emulated",
        "//runtime/cuda/emulator",
        "//third_party:absl",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "call_guard_test",
    srcs = ["call_guard_test.cc"],
    deps = [
        ":call_guard",
        "//autograd/base:testing",
        "//runtime/comm:threads",
        "//third_party:absl",
        "//third_party:gtest_main",
    ],
)
