package(default_visibility = [
    "//sharding:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "rules",
    srcs = [
        "elementwise.cc",
        "layers.cc",
        "products.cc",
        "rule.cc",
        "shapes.cc",
        "support.cc",
        "support.h",
        "updates.cc",
    ],
    hdrs = ["rule.h"],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//third_party:absl",
        "//third_party:glog",
    ],
    # Rules register themselves.
    alwayslink = True,
)
