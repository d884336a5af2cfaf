load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA", "cuda_kernels")
load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime:__subpackages__"])

weft_library(
    name = "emulator",
    testonly = True,
    srcs = [
        "device_api.cc",
        "fiber.cc",
        "fiber.h",
        "graph_api.cc",
        "grid.cc",
        "hooks.cc",
        "launch_api.cc",
        "machine.cc",
        "machine.h",
        "memory_api.cc",
        "scheduler.cc",
        "scheduler.h",
        "stream_api.cc",
    ],
    hdrs = [
        "hooks.h",
        "intrinsics.h",
        "simt.h",
        "streams.h",
    ],
    # CUDA's headers name their parameters in another style.
    tags = ["nolint:readability-inconsistent-declaration-parameter-name"],
    target_compatible_with = REQUIRES_CUDA,
    deps = ["//third_party:cuda"],
)

cc_library(
    name = "faults",
    testonly = True,
    hdrs = ["faults.h"],
)

cuda_kernels(
    name = "test_kernels",
    testonly = True,
    srcs = ["test_kernels.cu"],
    hdrs = ["test_kernels.h"],
)

weft_test(
    name = "emulator_test",
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        ":emulator",
        ":test_kernels",
        ":test_kernels_emulated",
        "//third_party:cuda",
    ],
)
