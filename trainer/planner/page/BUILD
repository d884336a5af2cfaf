load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = ["//trainer:__subpackages__"])

genrule(
    name = "style",
    srcs = ["style.css"],
    outs = ["style.inc"],
    cmd = """{ echo 'R"css('; cat $<; echo ')css"'; } >$@""",
)

weft_library(
    name = "page",
    srcs = [
        "charts.cc",
        "charts.h",
        "html.cc",
        "html.h",
        "page.cc",
        "style.inc",
    ],
    hdrs = ["page.h"],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//pipeline/schedule",
        "//third_party:absl",
        "//trainer/planner",
        "//trainer/planner/search",
    ],
)

weft_test(
    name = "page_test",
    deps = [
        ":page",
        "//autograd/ops",
        "//trainer/machine",
        "//trainer/models/language",
        "//trainer/testing:scratch_files",
    ],
)
