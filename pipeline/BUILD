load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "pipeline",
    hdrs = [
        "microbatches.h",
        "pipeline.h",
        "stages.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/passes",
        "//pipeline/backward:defer",
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
    ],
)

weft_test(
    name = "pipeline_test",
    deps = [
        ":pipeline",
        "//autograd/analysis",
        "//pipeline/schedule",
    ],
)
