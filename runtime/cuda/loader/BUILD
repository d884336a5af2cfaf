load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//runtime/cuda:__subpackages__"])

weft_library(
    name = "loader",
    deps = ["//runtime:shared_library"],
)

STUBS = [
    "libcudnn.so.9",
    "libnccl.so.2",
    "libnvrtc-builtins.so.99.1",
    "libnvrtc.so.99",
]

[
    cc_binary(
        name = stub,
        testonly = True,
        srcs = ["//runtime/cuda/testing:stub_library.cc"],
        # The stubs spell NVIDIA's enums as int, which UBSan would take for a wrong call.
        copts = ["-fno-sanitize=function"],
        linkopts = ["-Wl,-soname," + stub],
        linkshared = True,
    )
    for stub in STUBS
]

weft_test(
    name = "loader_test",
    data = STUBS,
    deps = [
        ":loader",
        "//runtime/cuda:gpu",
        "//runtime/cuda/attention:cudnn",
        "//runtime/cuda/nccl",
    ],
)
