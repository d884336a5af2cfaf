package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "resume",
    srcs = [
        "checkpointer.cc",
        "run_folder.cc",
        "run_record.cc",
        "signals.cc",
        "start.cc",
    ],
    hdrs = [
        "checkpointer.h",
        "run_folder.h",
        "run_record.h",
        "signals.h",
        "start.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/checkpoint:storage",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/train:job",
        "//trainer/train/watch",
    ],
)
