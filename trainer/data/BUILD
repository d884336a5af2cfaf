package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "source",
    hdrs = [
        "digest.h",
        "source.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
    ],
)

cc_library(
    name = "glob",
    srcs = ["glob.cc"],
    hdrs = ["glob.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:file",
    ],
)

cc_library(
    name = "data_file",
    srcs = ["data_file.cc"],
    hdrs = ["data_file.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/io:file",
    ],
)

cc_library(
    name = "token_file",
    srcs = [
        "token_file.cc",
        "token_layout.cc",
    ],
    hdrs = [
        "token_file.h",
        "token_layout.h",
    ],
    deps = [
        ":source",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/data/text:token_cache",
        "//trainer/io:file",
    ],
)

cc_library(
    name = "data",
    srcs = [
        "dataset.cc",
        "open_sources.cc",
        "open_sources.h",
        "row_set.cc",
        "row_set.h",
        "shuffle.h",
        "survey.cc",
    ],
    hdrs = [
        "dataset.h",
        "survey.h",
    ],
    deps = [
        ":data_file",
        ":glob",
        ":source",
        ":token_file",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config",
        "//trainer/data/text",
        "//trainer/data/text:token_cache",
        "//trainer/io:file",
    ],
)

cc_test(
    name = "data_test",
    size = "small",
    srcs = ["data_test.cc"],
    data = ["//trainer/tokenizer:sample"],
    deps = [
        ":data",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/config",
        "//trainer/data/text:token_cache",
        "//trainer/io:file",
        "//trainer/io:testing",
        "//trainer/tokenizer",
    ],
)
