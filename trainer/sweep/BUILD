cc_test(
    name = "sweep_test",
    srcs = [
        "draw.cc",
        "draw.h",
        "sweep_test.cc",
    ],
    deps = [
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//pipeline/schedule",
        "//third_party:absl",
        "//third_party:gtest_main",
        "//trainer/config",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:safetensors",
        "//trainer/machine",
        "//trainer/planner",
        "//trainer/train",
        "//trainer/train:job",
    ],
)

cc_test(
    name = "long_sequences_test",
    srcs = ["long_sequences_test.cc"],
    data = ["//benchmarks:workloads.json"],
    deps = [
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest_main",
        "//trainer/cli:testing",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)
