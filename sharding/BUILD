cc_library(
    name = "sharding",
    srcs = [
        "apply_rule.cc",
        "completion.cc",
        "meshes.cc",
        "meshes.h",
        "partition.cc",
        "provenance.cc",
        "provenance.h",
        "reshard.cc",
        "stages.cc",
    ],
    hdrs = [
        "apply_rule.h",
        "completion.h",
        "notes.h",
        "partition.h",
        "reshard.h",
        "stages.h",
    ],
    visibility = ["//visibility:public"],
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

cc_binary(
    name = "rule_cases",
    deps = ["//sharding/cases:main"],
)

cc_binary(
    name = "sharding_benchmark",
    testonly = True,
    srcs = ["sharding_benchmark.cc"],
    deps = [
        ":sharding",
        "//autograd/gradient",
        "//autograd/ops",
        "//autograd/text",
        "//third_party:absl",
        "//third_party:benchmark",
        "//third_party:benchmark_main",
        "//third_party:glog",
    ],
)

cc_test(
    name = "rules_test",
    srcs = ["rules_test.cc"],
    deps = [
        ":sharding",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/ops",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "completion_test",
    srcs = ["completion_test.cc"],
    deps = [
        ":sharding",
        "//autograd/base",
        "//autograd/base:testing",
        "//autograd/gradient",
        "//autograd/ops",
        "//autograd/passes",
        "//autograd/testing",
        "//autograd/text",
        "//sharding/rules",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)
