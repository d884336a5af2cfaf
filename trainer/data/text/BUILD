package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "token_cache",
    srcs = ["token_cache.cc"],
    hdrs = ["token_cache.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:environment",
        "//trainer/io:file",
    ],
)

cc_library(
    name = "text",
    srcs = [
        "chunks.cc",
        "chunks.h",
        "loss_marks.cc",
        "loss_marks.h",
        "row.cc",
        "text_format.cc",
        "tokenize.cc",
    ],
    hdrs = [
        "row.h",
        "stored_tokens.h",
        "text_format.h",
        "tokenize.h",
    ],
    deps = [
        ":token_cache",
        "//autograd/base",
        "//runtime/comm:start_thread",
        "//third_party:absl",
        "//trainer/config:spelling",
        "//trainer/data:data_file",
        "//trainer/data:source",
        "//trainer/data:token_file",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/tokenizer",
        "//trainer/tokenizer/chat",
    ],
)
