load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

cuda_kernels(
    name = "kernels",
    srcs = [
        "panel.h",
        "plain_tile.h",
        "products.cu",
        "routing.cu",
        "row_maps.cu",
        "slab_stream.h",
        "tensor_core_tile.h",
    ],
    hdrs = [
        "products.h",
        "routing.h",
        "row_maps.h",
    ],
    gpu_deps = ["//third_party:cutlass"],
    deps = [
        "//runtime/cuda/attention/tensor_tiles:instructions",
        "//runtime/cuda/general:kernels",
        "//runtime/cuda/layers:kernels",
    ],
)

weft_library(
    name = "ops",
    files = ["*_ops"],
    deps = [
        ":kernels",
        "//autograd/ops",
        "//runtime/cuda:kernel",
        "//runtime/cuda/choice",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_test(
    name = "experts_test",
    deps = [
        ":kernels_emulated",
        ":ops",
        "//autograd/testing:op_cases",
        "//runtime/cuda:kernel",
        "//runtime/cuda/testing",
        "//runtime/cuda/testing/emulator",
        "//runtime/plan",
    ],
)

sh_test(
    name = "machine_code_test",
    srcs = ["machine_code_test.sh"],
    args = [
        "$(rootpath //third_party:cuobjdump)",
        "$(rootpaths :kernels_nvcc)",
    ],
    data = [
        ":kernels_nvcc",
        "//third_party:cuobjdump",
    ],
    target_compatible_with = REQUIRES_CUDA,
)
