load("//tools:cc.bzl", "weft_test")

# An op, an optimizer and a model family, each in one file, that the core knows nothing of.
weft_test(
    name = "extension_test",
    srcs = glob(["*.cc"]),
    deps = [
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/ops",
        "//runtime/cpu:kernel",
        "//sharding/params",
        "//trainer/compiler",
        "//trainer/engine",
        "//trainer/io",
        "//trainer/models",
        "//trainer/models/families",
        "//trainer/testing:scratch_files",
        "//trainer/train",
    ],
)
