package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "plan",
    srcs = [
        "buffers.cc",
        "buffers.h",
        "packing.cc",
        "packing.h",
        "plan.cc",
        "planner.cc",
        "streams.cc",
        "streams.h",
    ],
    hdrs = [
        "plan.h",
        "planner.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/text",
        "//third_party:absl",
    ],
)
