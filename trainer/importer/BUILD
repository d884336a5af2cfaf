load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "importer",
    deps = [
        "//autograd",
        "//autograd/ops",
        "//trainer/engine",
        "//trainer/engine:options",
        "//trainer/importer/archive",
        "//trainer/importer/aten",
        "//trainer/importer/patterns",
    ],
)

weft_test(
    name = "importer_test",
    data = glob(["testdata/*.pt2"]),
    deps = [
        ":importer",
        "//sharding",
        "//sharding/rules",
        "//trainer/importer/archive",
        "//trainer/importer/aten",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)
