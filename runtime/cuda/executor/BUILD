load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

weft_library(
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

weft_library(
    name = "call_guard",
    srcs = ["call_guard.cc"],
    hdrs = ["call_guard.h"],
    deps = [
        "//runtime/comm:collective",
        "//runtime/comm:communicator",
        "//third_party:absl",
    ],
)

weft_library(
    name = "executor",
    srcs = [
        "backend.cc",
        "handles.h",
        "memory.cc",
        "memory.h",
        "program.cc",
        "program.h",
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

weft_test(
    name = "survey_test",
    srcs = ["survey_test.cc"],
    deps = [
        ":survey",
        "//runtime/cuda/nccl",
        "//runtime/cuda/products:cublaslt",
    ],
)

weft_test(
    name = "executor_test",
    srcs = ["executor_test.cc"],
    deps = [
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//runtime/cpu",
        "//runtime/cuda:emulated",
        "//runtime/cuda/emulator",
        "//runtime/testing",
    ],
)

weft_test(
    name = "call_guard_test",
    srcs = ["call_guard_test.cc"],
    deps = [
        ":call_guard",
        "//runtime/comm:threads",
    ],
)
