package(default_visibility = ["//runtime:__subpackages__"])

cc_library(
    name = "thread_pool",
    hdrs = ["thread_pool.h"],
    deps = ["//third_party:absl"],
)

cc_library(
    name = "activation",
    hdrs = ["activation.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "attention",
    hdrs = ["attention.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "dropout",
    hdrs = ["dropout.h"],
    deps = ["//autograd/base"],
)

cc_library(
    name = "elementwise",
    hdrs = ["elementwise.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "embedding",
    hdrs = ["embedding.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "gemm",
    hdrs = ["gemm.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "norm",
    hdrs = ["norm.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "optimizer",
    hdrs = ["optimizer.h"],
    deps = [],
)

cc_library(
    name = "rotary",
    hdrs = ["rotary.h"],
    deps = [":thread_pool"],
)

cc_library(
    name = "softmax",
    hdrs = ["softmax.h"],
    deps = [":thread_pool"],
)
