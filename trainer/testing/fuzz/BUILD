load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "fuzz",
    testonly = True,
    data = ["//trainer/data/tokenizer:sample"],
    deps = [
        "//autograd",
        "//pipeline/schedule",
        "//third_party:miniz",
        "//trainer/checkpoint:storage",
        "//trainer/config",
        "//trainer/data:files",
        "//trainer/data/text",
        "//trainer/data/tokenizer",
        "//trainer/data/tokenizer/chat",
        "//trainer/importer",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models/families",
        "//trainer/models/folder",
    ],
    # Targets register themselves.
    alwayslink = True,
)

weft_test(
    name = "replay_test",
    data = glob(["seeds/**"]),
    deps = [
        ":fuzz",
        "//trainer/io",
    ],
)

# Links only under --config=fuzz: see tools/fuzz.sh.
cc_binary(
    name = "fuzzer",
    testonly = True,
    linkopts = ["-fsanitize=fuzzer"],
    tags = ["manual"],
    deps = [":fuzz"],
)
