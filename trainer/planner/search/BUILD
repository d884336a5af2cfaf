load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "search",
    hdrs = [
        "choice.h",
        "search.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/passes",
        "//pipeline",
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
        "//runtime/comm:communicator",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/engine:options",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/planner",
    ],
)
