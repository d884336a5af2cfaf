load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "search",
    hdrs = [
        "choice.h",
        "search.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/passes",
        "//pipeline",
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
        "//runtime/comm:start_thread",
        "//third_party:absl",
        "//third_party:glog",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/engine:options",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/planner",
    ],
)
