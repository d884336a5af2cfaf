load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "data",
    files = [
        "dataset",
        "file_groups",
        "hold_out",
        "mixture",
        "open_sources",
        "row_set",
        "shuffle",
        "survey",
    ],
    deps = [
        ":files",
        "//trainer/config:data_format",
        "//trainer/data/readers:text",
        "//trainer/data/text",
        "//trainer/data/tokenizer/chat",
        "//trainer/io",
    ],
)

weft_test(
    name = "data_test",
    data = ["//trainer/data/tokenizer:sample"],
    deps = [
        ":data",
        ":files",
        "//trainer/data/text",
        "//trainer/data/tokenizer",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)

weft_library(
    name = "files",
    files = [
        "data_file",
        "digest",
        "glob",
        "npy_header",
        "source",
        "token_cache",
        "token_file",
        "token_layout",
    ],
    deps = [
        "//trainer/config:data_format",
        "//trainer/data/readers:text",
        "//trainer/io",
    ],
)
