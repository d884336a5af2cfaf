load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "testing",
    files = [
        "check",
        "run_node",
    ],
    deps = [
        "//autograd",
        "//autograd/testing:op_cases",
        "//runtime/cuda:kernel",
        "//runtime/plan",
    ],
)

weft_test(
    name = "check_test",
    srcs = ["check_test.cc"],
    deps = [
        ":testing",
        "//runtime/cuda:kernel",
        "//runtime/cuda/testing/emulator",
    ],
)

# cuBLASLt, cuDNN and NCCL on emulated GPUs.
weft_library(
    name = "stand_ins",
    testonly = True,
    files = [
        "convolution_stand_in",
        "cublaslt_math",
        "cublaslt_stand_in",
        "cudnn_stand_in",
        "nccl_clique",
        "nccl_stand_in",
    ],
    deps = [
        "//runtime/cuda:kernel",
        "//runtime/cuda/attention:cudnn",
        "//runtime/cuda/attention:ops",
        "//runtime/cuda/attention:tiled_emulated",
        "//runtime/cuda/attention/tensor_tiles:tensor_tiles_emulated",
        "//runtime/cuda/fusion:interpreter_emulated",
        "//runtime/cuda/general:kernels_emulated",
        "//runtime/cuda/nccl",
        "//runtime/cuda/nccl:ops",
        "//runtime/cuda/products:copy_rows_emulated",
        "//runtime/cuda/products:cublaslt",
        "//runtime/cuda/products:ops",
        "//runtime/cuda/spatial:cudnn",
        "//runtime/cuda/spatial:kernels_emulated",
        "//runtime/cuda/spatial:ops",
        "//runtime/cuda/testing/emulator",
        "//runtime/cuda/testing/emulator:faults",
        "//third_party:cuda",
    ],
    alwayslink = True,
)

weft_test(
    name = "nccl_stand_in_test",
    srcs = ["nccl_stand_in_test.cc"],
    deps = [
        ":stand_ins",
        "//runtime/cuda/nccl",
    ],
)

exports_files(["stub_library.cc"])
