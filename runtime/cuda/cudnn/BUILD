load("@weft_cudnn_frontend//:found.bzl", "HAS_CUDNN_FRONTEND")
load("//tools:cc.bzl", "weft_library")

# The only target that includes cuDNN's frontend, which is slow to compile.
weft_library(
    name = "cudnn",
    hdrs = [],
    # The frontend only builds descriptors, and is slow to optimise.
    copts = ["-O0"],
    files = [
        "attention",
        "convolution",
        "frontend",
    ] if HAS_CUDNN_FRONTEND else ["absent"],
    deps = [
        "//runtime/cuda/attention:cudnn",
        "//runtime/cuda/loader",
        "//runtime/cuda/spatial:cudnn",
        "//third_party:cudnn_frontend",
    ],
    alwayslink = True,
)
