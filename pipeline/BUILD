cc_library(
    name = "pipeline",
    srcs = [
        "apply_schedule.cc",
        "body.cc",
        "body.h",
        "place_stages.cc",
        "split_backward.cc",
        "split_microbatches.cc",
        "stages.cc",
        "unroll.cc",
        "unroll.h",
    ],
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
        "//pipeline/schedule",
        "//pipeline/schedule:in_flight",
        "//third_party:absl",
    ],
)

cc_test(
    name = "microbatches_test",
    srcs = ["microbatches_test.cc"],
    deps = [
        ":pipeline",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/testing",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "pipeline_test",
    srcs = ["pipeline_test.cc"],
    deps = [
        ":pipeline",
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//autograd/testing",
        "//pipeline/schedule",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
