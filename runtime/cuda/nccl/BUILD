load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "nccl",
    files = [
        "channel",
        "channels",
        "library",
    ],
    deps = [
        "//runtime/comm:communicator",
        "//runtime/cuda:kernel",
        "//runtime/plan",
        "//third_party:cuda",
    ],
)

weft_library(
    name = "ops",
    files = ["collectives"],
    deps = [
        ":nccl",
        "//autograd",
        "//runtime/cuda:kernel",
        "//runtime/cuda/general:kernels",
        "//runtime/cuda/general:mover",
        "//runtime/plan",
    ],
    # Kernels register themselves.
    alwayslink = True,
)

weft_library(
    name = "gpu",
    files = ["load_library"],
    deps = [
        ":nccl",
        ":ops",
        "//runtime/cuda/general:kernels_gpu",
        "//runtime/cuda/loader",
    ],
    # It defines a function that its dependencies call.
    alwayslink = True,
)
