load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")

package(default_visibility = ["//runtime:__subpackages__"])

cuda_kernels(
    name = "copy_rows",
    srcs = ["copy_rows.cu"],
    hdrs = ["copy_rows.h"],
)

cc_library(
    name = "cublaslt",
    hdrs = ["cublaslt.h"],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//third_party:absl",
        "//third_party:cuda",
    ],
)

cc_library(
    name = "ops",
    srcs = [
        "gemm.cc",
        "ops.cc",
        "product.cc",
    ],
    hdrs = [
        "gemm.h",
        "product.h",
    ],
    deps = [
        ":copy_rows",
        ":cublaslt",
        "//autograd/base",
        "//runtime/cuda:kernel",
        "//runtime/cuda/choice",
        "//third_party:absl",
    ],
    alwayslink = True,
)

cc_library(
    name = "gpu",
    srcs = ["cublaslt_library.cc"],
    deps = [
        ":copy_rows_gpu",
        ":cublaslt",
        ":ops",
        "//runtime/cuda/loader",
        "//third_party:absl",
    ],
    alwayslink = True,
)

cc_library(
    name = "emulated",
    testonly = True,
    srcs = [
        "stand_in.cc",
        "stand_in_math.cc",
        "stand_in_math.h",
    ],
    hdrs = ["stand_in.h"],
    deps = [
        ":copy_rows_emulated",
        ":cublaslt",
        ":ops",
        "//runtime/cuda/emulator",
        "//runtime/cuda/emulator:faults",
        "//third_party:cuda",
    ],
    alwayslink = True,
)

cc_test(
    name = "products_test",
    srcs = ["products_test.cc"],
    deps = [
        ":emulated",
        ":ops",
        "//autograd/base:testing",
        "//autograd/reference",
        "//autograd/text",
        "//runtime/cuda/testing",
        "//third_party:absl",
        "//third_party:gtest_main",
    ],
)
