load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "text",
    deps = [
        "//runtime/comm:communicator",
        "//trainer/config:data_format",
        "//trainer/config:toml",
        "//trainer/data:files",
        "//trainer/data/readers:rows",
        "//trainer/data/readers:text",
        "//trainer/data/tokenizer",
        "//trainer/data/tokenizer/chat",
        "//trainer/io",
    ],
)
