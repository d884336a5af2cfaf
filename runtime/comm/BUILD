package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "communicator",
    hdrs = ["communicator.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
    ],
)

cc_library(
    name = "threads",
    hdrs = ["threads.h"],
    deps = [
        ":communicator",
        "//third_party:absl",
    ],
)
