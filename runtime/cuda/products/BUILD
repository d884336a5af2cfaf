load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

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

weft_library(
    name = "ops",
    srcs = [
        "gemm.cc",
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

weft_library(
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

weft_test(
    name = "products_test",
    deps = [
        ":ops",
        "//autograd/reference",
        "//autograd/text",
        "//runtime/cuda/testing",
        "//runtime/cuda/testing:stand_ins",
    ],
)
