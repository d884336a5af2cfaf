load("//tools:cc.bzl", "weft_library", "weft_test")

genrule(
    name = "style",
    srcs = ["style.css"],
    outs = ["style.inc"],
    cmd = """{ echo 'R"css('; cat $<; echo ')css"'; } >$@""",
)

weft_library(
    name = "page",
    srcs = ["style.inc"],
    deps = [
        "//autograd",
        "//autograd/analysis",
        "//pipeline/schedule",
        "//trainer/planner",
        "//trainer/planner/search",
    ],
)

weft_test(
    name = "page_test",
    deps = [
        ":page",
        "//trainer/machine",
        "//trainer/models/language",
        "//trainer/testing:scratch_files",
    ],
)
