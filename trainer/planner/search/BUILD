load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "search",
    hdrs = [
        "choice.h",
        "search.h",
    ],
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/passes",
        "//pipeline",
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
        "//runtime/comm:start_thread",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/engine:options",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/planner",
    ],
)
