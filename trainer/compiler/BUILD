load("//tools:cc.bzl", "weft_library")

package(default_visibility = ["//trainer:__subpackages__"])

weft_library(
    name = "compiler",
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/gradient",
        "//autograd/ir",
        "//autograd/passes",
        "//itergraph",
        "//itergraph:overlap",
        "//pipeline",
        "//runtime:backend",
        "//runtime:executor",
        "//runtime/cpu",
        "//runtime/plan",
        "//sharding",
        "//sharding/params",
        "//sharding/rules",
        "//third_party:absl",
        "//third_party:glog",
        "//trainer/engine:options",
        "//trainer/machine",
    ],
)
