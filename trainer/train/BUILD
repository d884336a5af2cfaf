package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "train",
    srcs = [
        "job.cc",
        "progress.cc",
        "progress.h",
        "run_folder.cc",
        "run_folder.h",
        "train.cc",
    ],
    hdrs = [
        "job.h",
        "train.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/engine:host",
        "//trainer/hub:model_folder",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/models:transformer",
        "//trainer/models:weights",
    ],
)
