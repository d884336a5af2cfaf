load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")

package(default_visibility = ["//runtime:__subpackages__"])

# Only a kernel's source can include this, since it needs nvcc or the emulator.
cc_library(
    name = "instructions",
    textual_hdrs = ["instructions.h"],
    deps = ["//runtime/cuda/device"],
)

cuda_kernels(
    name = "tensor_tiles",
    srcs = [
        "backward.cu",
        "forward.cu",
        "launch.cu",
        "tile.h",
        "tile_walk.h",
        "workspace.h",
    ],
    hdrs = ["launch.h"],
    gpu_deps = ["//third_party:cutlass"],
    deps = [
        ":instructions",
        "//runtime/cuda/attention:problem",
    ],
)

sh_test(
    name = "machine_code_test",
    srcs = ["machine_code_test.sh"],
    args = [
        "$(rootpath //third_party:cuobjdump)",
        "$(rootpaths :tensor_tiles_nvcc)",
    ],
    data = [
        ":tensor_tiles_nvcc",
        "//third_party:cuobjdump",
    ],
    target_compatible_with = REQUIRES_CUDA,
)
