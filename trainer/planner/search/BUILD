package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "search",
    srcs = [
        "choice.cc",
        "estimate.cc",
        "estimate.h",
        "probe.cc",
        "probe.h",
        "search.cc",
    ],
    hdrs = [
        "choice.h",
        "search.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/passes",
        "//pipeline",
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
        "//runtime/comm:start_thread",
        "//third_party:absl",
        "//third_party:glog",
        "//trainer/config",
        "//trainer/engine",
        "//trainer/engine:compile",
        "//trainer/engine:fit",
        "//trainer/hub:model_config",
        "//trainer/io:json",
        "//trainer/machine",
        "//trainer/models:transformer",
        "//trainer/models:weights",
        "//trainer/planner",
        "//trainer/train:job",
    ],
)
