load("//tools:cc.bzl", "weft_test")

# An op, an optimizer, a model family and a kind of job, each in one file outside the core.
weft_test(
    name = "extension_test",
    srcs = glob(["*.cc"]),
    deps = [
        "//runtime/cpu:kernel",
        "//sharding/params",
        "//trainer/compiler",
        "//trainer/engine",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/models/families",
        "//trainer/planner/search",
        "//trainer/testing:scratch_files",
        "//trainer/train",
    ],
)
