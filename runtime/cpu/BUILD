package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "cpu",
    hdrs = ["device.h"],
    deps = [
        "//autograd/ir",
        "//runtime/plan",
        "//third_party:absl",
    ],
)
