package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "executor",
    hdrs = [
        "executor.h",
        "profile.h",
        "shard.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//runtime/comm:communicator",
        "//runtime/plan",
        "//third_party:absl",
    ],
)
