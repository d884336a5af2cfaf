package(default_visibility = ["//runtime/cuda:__subpackages__"])

cc_library(
    name = "loader",
    srcs = ["nvidia_library.cc"],
    hdrs = ["nvidia_library.h"],
    deps = [
        "//runtime/comm:shared_library",
        "//third_party:absl",
    ],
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
        srcs = ["stub_library.cc"],
        linkopts = ["-Wl,-soname," + stub],
        linkshared = True,
    )
    for stub in STUBS
]

cc_test(
    name = "loader_test",
    srcs = ["loader_test.cc"],
    data = STUBS,
    deps = [
        ":loader",
        "//autograd/base:testing",
        "//runtime/cuda:gpu",
        "//runtime/cuda/attention:cudnn",
        "//runtime/cuda/nccl",
        "//third_party:gtest_main",
    ],
)
