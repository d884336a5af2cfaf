load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "compiler",
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/passes",
        "//itergraph:overlap",
        "//pipeline",
        "//runtime/cpu",
        "//sharding",
        "//sharding/params",
        "//sharding/rules",
        "//third_party:absl",
        "//third_party:glog",
        "//trainer/machine",
    ],
)
