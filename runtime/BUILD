package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "executor",
    srcs = [
        "arena.cc",
        "arena.h",
        "executor.cc",
        "gather.cc",
        "gather.h",
        "prepared_stream.cc",
        "prepared_stream.h",
        "profile.cc",
        "shard.cc",
        "stream_thread.cc",
        "stream_thread.h",
    ],
    hdrs = [
        "executor.h",
        "profile.h",
        "shard.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//runtime/comm:communicator",
        "//runtime/cpu",
        "//runtime/cpu:kernel",
        "//runtime/cpu:loops",
        "//runtime/plan",
        "//third_party:absl",
    ],
)
