load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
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
        ":files",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config:data_format",
        "//trainer/data/text",
        "//trainer/io",
    ],
)

weft_test(
    name = "data_test",
    data = ["//trainer/data/tokenizer:sample"],
    deps = [
        ":data",
        ":files",
        "//trainer/data/tokenizer",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)

weft_library(
    name = "files",
    srcs = [
        "data_file.cc",
        "glob.cc",
        "token_cache.cc",
        "token_file.cc",
        "token_layout.cc",
    ],
    hdrs = [
        "data_file.h",
        "digest.h",
        "glob.h",
        "source.h",
        "token_cache.h",
        "token_file.h",
        "token_layout.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/config:data_format",
        "//trainer/io",
    ],
)
