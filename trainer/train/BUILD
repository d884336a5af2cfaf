package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "job",
    srcs = ["job.cc"],
    hdrs = ["job.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//pipeline",
        "//pipeline/schedule",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/engine",
        "//trainer/hub:model_folder",
        "//trainer/hub:resolve",
        "//trainer/io:file",
        "//trainer/models:transformer",
        "//trainer/models:weights",
    ],
)

cc_library(
    name = "feed",
    srcs = ["feed.cc"],
    hdrs = ["feed.h"],
    deps = [
        ":job",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/checkpoint:storage",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/hub:model_folder",
        "//trainer/io:file",
        "//trainer/models:transformer",
        "//trainer/train/watch",
    ],
)

cc_library(
    name = "data_report",
    srcs = ["data_report.cc"],
    hdrs = ["data_report.h"],
    deps = [
        ":feed",
        ":job",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/data",
        "//trainer/data:source",
        "//trainer/io:json",
        "//trainer/tokenizer",
        "//trainer/tokenizer:unicode",
    ],
)

cc_library(
    name = "export",
    srcs = ["export.cc"],
    hdrs = ["export.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/checkpoint:storage",
        "//trainer/data",
        "//trainer/hub:hub_cache_path",
        "//trainer/hub:model_folder",
        "//trainer/io:file",
        "//trainer/models:transformer",
        "//trainer/models:weights",
        "//trainer/train/resume",
    ],
)

cc_library(
    name = "validation",
    srcs = ["validation.cc"],
    hdrs = ["validation.h"],
    deps = [
        ":feed",
        ":job",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/engine",
        "//trainer/models:transformer",
    ],
)

cc_library(
    name = "train",
    srcs = [
        "briefing.cc",
        "briefing.h",
        "gauges.cc",
        "gauges.h",
        "train.cc",
    ],
    hdrs = ["train.h"],
    deps = [
        ":export",
        ":feed",
        ":job",
        ":validation",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/data",
        "//trainer/engine",
        "//trainer/engine:host",
        "//trainer/models:weights",
        "//trainer/train/resume",
        "//trainer/train/watch",
    ],
)

cc_library(
    name = "verify",
    srcs = ["verify.cc"],
    hdrs = ["verify.h"],
    deps = [
        ":feed",
        ":job",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ops",
        "//autograd/reference",
        "//itergraph",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/engine",
        "//trainer/engine:compile",
        "//trainer/engine:host",
    ],
)
