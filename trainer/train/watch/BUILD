package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "watch",
    srcs = [
        "flops.cc",
        "metrics_log.cc",
        "progress.cc",
        "tensorboard.cc",
    ],
    hdrs = [
        "flops.h",
        "metrics_log.h",
        "progress.h",
        "tensorboard.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//third_party:absl",
        "//trainer/checkpoint:storage",
        "//trainer/engine:host",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)

cc_test(
    name = "watch_test",
    srcs = ["watch_test.cc"],
    deps = [
        ":watch",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/hub:model_config",
        "//trainer/io:json",
        "//trainer/models:transformer",
    ],
)
