package(default_visibility = [
    "//runtime/cuda:__subpackages__",
    "//trainer:__subpackages__",
])

# This needs no CUDA Toolkit, so that any build can plan for a GPU.
cc_library(
    name = "choice",
    srcs = [
        "attention_choice.cc",
        "kernel_choice.cc",
        "product_choice.cc",
    ],
    hdrs = [
        "attention_choice.h",
        "kernel_choice.h",
        "product_choice.h",
    ],
    deps = [
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
    ],
)
