package(default_visibility = [
    "//sharding:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "sharding",
    srcs = [
        "apply_rule.cc",
        "completion.cc",
        "meshes.cc",
        "meshes.h",
        "partition.cc",
        "reshard.cc",
    ],
    hdrs = [
        "apply_rule.h",
        "completion.h",
        "partition.h",
        "reshard.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/passes",
        "//sharding/rules",
        "//third_party:absl",
    ],
)

cc_test(
    name = "sharding_test",
    srcs = ["sharding_test.cc"],
    deps = [
        ":sharding",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/gradient",
        "//autograd/passes",
        "//autograd/testing",
        "//autograd/testing:op_cases",
        "//autograd/text",
        "//sharding/rules",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
