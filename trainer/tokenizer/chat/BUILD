package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "chat",
    srcs = [
        "chat_template.cc",
        "dropped_parts.cc",
        "dropped_parts.h",
        "jinja.cc",
        "jinja.h",
        "jinja_syntax.cc",
        "jinja_syntax.h",
    ],
    hdrs = ["chat_template.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/tokenizer",
        "//trainer/tokenizer:settings",
        "//trainer/tokenizer:unicode",
    ],
)
