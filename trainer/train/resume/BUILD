package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "resume",
    srcs = [
        "best_steps.cc",
        "checkpointer.cc",
        "run_folder.cc",
        "run_record.cc",
        "signals.cc",
        "start.cc",
    ],
    hdrs = [
        "best_steps.h",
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
        "//trainer/hub:hub_cache_path",
        "//trainer/hub:model_files",
        "//trainer/hub:model_folder",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/models:weights",
        "//trainer/train:job",
        "//trainer/train/watch",
    ],
)
