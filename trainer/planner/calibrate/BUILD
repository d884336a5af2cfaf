package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "calibrate",
    srcs = [
        "calibrate.cc",
        "rate_fit.cc",
    ],
    hdrs = [
        "calibrate.h",
        "rate_fit.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/engine",
        "//trainer/machine",
        "//trainer/planner",
        "//trainer/selftest:trial",
        "//trainer/train/watch",
    ],
)
