load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "train",
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//autograd/ops",
        "//itergraph",
        "//trainer/checkpoint:storage",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/data",
        "//trainer/data:files",
        "//trainer/data/tokenizer",
        "//trainer/engine",
        "//trainer/hub/names",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/models/folder",
        "//trainer/models/language",
        "//trainer/models/program",
        "//trainer/train/resume",
        "//trainer/train/watch",
    ],
)
