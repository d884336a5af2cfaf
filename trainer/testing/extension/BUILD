load("//tools:cc.bzl", "weft_test")

# An op, an optimizer and a model family, each in one file, that the core knows nothing of.
weft_test(
    name = "extension_test",
    srcs = glob(["*.cc"]),
)
