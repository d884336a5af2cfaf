package(default_visibility = ["//visibility:public"])

cc_library(
    name = "ops",
    srcs = [
        "activations.cc",
        "attention.cc",
        "control.cc",
        "elementwise.cc",
        "embedding.cc",
        "losses.cc",
        "matmul.cc",
        "movement.cc",
        "norms.cc",
        "reductions.cc",
        "reshaping.cc",
        "shapes.cc",
        "slicing.cc",
        "sources.cc",
        "support.cc",
        "support.h",
        "updates.cc",
    ],
    hdrs = [
        "element.h",
        "ops.h",
        "shapes.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//third_party:absl",
    ],
    # Ops register themselves.
    alwayslink = True,
)
