package(default_visibility = ["//:__subpackages__"])

cc_library(
    name = "ops",
    srcs = [
        "activations.cc",
        "arrays.cc",
        "attention.cc",
        "control.cc",
        "elementwise.cc",
        "embedding.cc",
        "foreach.cc",
        "losses.cc",
        "marks.cc",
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
        "foreach.h",
        "ops.h",
        "shapes.h",
    ],
    visibility = ["//visibility:public"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//third_party:absl",
    ],
    # Ops register themselves.
    alwayslink = True,
)
