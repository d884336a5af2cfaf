load("//third_party/cuda:defs.bzl", "REQUIRES_CUDA")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

cc_library(
    name = "nccl",
    srcs = [
        "channel.cc",
        "channels.cc",
    ],
    hdrs = [
        "channel.h",
        "channels.h",
        "library.h",
    ],
    target_compatible_with = REQUIRES_CUDA,
    deps = [
        "//autograd/base",
        "//runtime/comm:communicator",
        "//runtime/cuda:kernel",
        "//runtime/plan",
        "//third_party:absl",
        "//third_party:cuda",
    ],
)

cc_library(
    name = "ops",
    srcs = ["collectives.cc"],
    deps = [
        ":nccl",
        "//autograd/base",
        "//autograd/ir",
        "//runtime/cuda:kernel",
        "//runtime/cuda/general:kernels",
        "//runtime/cuda/general:mover",
        "//runtime/plan:parts",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

cc_library(
    name = "gpu",
    srcs = ["library.cc"],
    deps = [
        ":nccl",
        ":ops",
        "//runtime/cuda/general:kernels_gpu",
        "//runtime/cuda/loader",
        "//third_party:absl",
    ],
    # It defines a function that its dependencies call.
    alwayslink = True,
)

cc_library(
    name = "emulated",
    testonly = True,
    srcs = [
        "clique.cc",
        "clique.h",
        "stand_in.cc",
    ],
    deps = [
        ":nccl",
        ":ops",
        "//autograd/base",
        "//runtime/cuda/emulator",
        "//runtime/cuda/emulator:faults",
        "//runtime/cuda/general:kernels_emulated",
        "//third_party:absl",
        "//third_party:cuda",
        "//third_party:glog",
    ],
    alwayslink = True,
)

cc_test(
    name = "stand_in_test",
    srcs = ["stand_in_test.cc"],
    linkstatic = True,
    deps = [
        ":emulated",
        ":nccl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
