package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "base",
    srcs = [
        "types.cc",
        "window.cc",
    ],
    hdrs = [
        "random.h",
        "status.h",
        "types.h",
        "window.h",
    ],
    deps = ["//third_party:absl"],
)

cc_library(
    name = "testing",
    testonly = True,
    hdrs = ["testing.h"],
    deps = [
        ":base",
        "//third_party:absl",
        "//third_party:gtest",
    ],
)
