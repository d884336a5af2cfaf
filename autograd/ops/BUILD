load("//tools:cc.bzl", "weft_library")

weft_library(
    name = "ops",
    hdrs = [
        "attention.h",
        "convolution.h",
        "element.h",
        "experts.h",
        "foreach.h",
        "functions.h",
        "fusion.h",
        "huge_masks.h",
        "indexing.h",
        "ops.h",
        "shapes.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["//autograd/ir"],
    # Ops register themselves.
    alwayslink = True,
)
