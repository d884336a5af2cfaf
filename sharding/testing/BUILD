load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "testing",
    files = [
        "case",
        "compose",
        "judge",
        "translate",
    ],
    deps = [
        "//autograd",
        "//autograd/ops",
        "//sharding",
        "//sharding/rules",
        "//third_party:json",
    ],
)

weft_library(
    name = "main",
    files = ["main"],
    deps = [":testing"],
)

weft_test(
    name = "cases_test",
    deps = [":testing"],
)
