load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//:__subpackages__"])

weft_library(
    name = "ops",
    hdrs = [
        "element.h",
        "foreach.h",
        "ops.h",
        "shapes.h",
    ],
    visibility = ["//visibility:public"],
    deps = ["//autograd/ir"],
    # Ops register themselves.
    alwayslink = True,
)
