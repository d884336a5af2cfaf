package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "trial",
    srcs = ["trial.cc"],
    hdrs = ["trial.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/engine",
        "//trainer/io:json",
        "//trainer/models:transformer",
    ],
)

cc_library(
    name = "selftest",
    srcs = [
        "comparison.cc",
        "comparison.h",
        "parts.h",
        "real_size_checks.cc",
        "reference_checks.cc",
        "section.cc",
        "section.h",
        "selftest.cc",
        "speed.cc",
        "training_checks.cc",
        "worker.cc",
        "worker.h",
    ],
    hdrs = ["selftest.h"],
    deps = [
        ":trial",
        "//autograd/base",
        "//autograd/ops",
        "//autograd/testing:op_graphs",
        "//autograd/text",
        "//runtime:backend",
        "//runtime:testing",
        "//runtime/cuda/choice",
        "//third_party:absl",
        "//trainer/engine",
        "//trainer/io:json",
    ],
)

sh_test(
    name = "selftest_test",
    srcs = ["selftest_test.sh"],
    data = ["//trainer:weft_emulated"],
)

sh_test(
    name = "dist_test",
    srcs = ["dist_test.sh"],
    args = ["$(WEFT_PREFIX)"],
    data = [
        "//examples:quickstart",
        "//trainer:dist",
        "//trainer:dist_slim",
    ],
    tags = [
        "block-network",  # mpirun listens on every interface that it can see.
        "release",
    ],
    toolchains = ["//third_party/conda:prefix"],
)
