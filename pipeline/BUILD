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
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//autograd/passes",
        "//pipeline/backward:defer",
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
        "//third_party:absl",
    ],
)

weft_test(
    name = "pipeline_test",
    deps = [
        ":pipeline",
        "//autograd/analysis",
        "//autograd/ops",
        "//autograd/testing",
        "//autograd/text",
        "//pipeline/schedule",
    ],
)
