load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "survey",
    files = ["survey"],
    deps = [
        "//runtime:backend",
        "//runtime/cuda:kernel",
        "//runtime/cuda/nccl",
        "//runtime/cuda/products:cublaslt",
        "//third_party:cuda",
    ],
)

weft_library(
    name = "call_guard",
    files = ["call_guard"],
    deps = [
        "//runtime/comm:collective",
        "//runtime/comm:communicator",
    ],
)

weft_library(
    name = "executor",
    files = [
        "backend",
        "handles",
        "memory",
        "program",
    ],
    deps = [
        ":call_guard",
        ":survey",
        "//autograd",
        "//runtime:backend",
        "//runtime/cuda:kernel",
        "//runtime/cuda/attention:cudnn",
        "//runtime/cuda/nccl",
        "//runtime/plan",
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
    srcs = [
        "call_guard_test.cc",
        "executor_test.cc",
    ],
    deps = [
        ":call_guard",
        "//autograd/testing:op_cases",
        "//runtime/comm:threads",
        "//runtime/cpu",
        "//runtime/cuda:emulated",
        "//runtime/cuda/testing/emulator",
        "//runtime/testing",
    ],
)
