package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "plan",
    hdrs = [
        "plan.h",
        "planner.h",
    ],
    deps = [
        "//autograd/ir",
        "//third_party:absl",
    ],
)
