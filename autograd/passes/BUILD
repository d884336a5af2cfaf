package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "passes",
    srcs = [
        "chunk_loss.cc",
        "cleanup.cc",
        "decompose.cc",
        "fuse.cc",
        "pass.cc",
        "precision.cc",
        "recompute.cc",
        "regroup.cc",
        "remesh.cc",
    ],
    hdrs = [
        "chunk_loss.h",
        "cleanup.h",
        "decompose.h",
        "fuse.h",
        "pass.h",
        "precision.h",
        "recompute.h",
        "regroup.h",
        "remesh.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
        "//third_party:glog",
    ],
)

cc_test(
    name = "passes_test",
    srcs = ["passes_test.cc"],
    deps = [
        ":passes",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
