load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "jinja",
    hdrs = [
        "interpreter.h",
        "parser.h",
        "syntax.h",
        "text.h",
    ],
    deps = [
        "//third_party:utf8proc",
        "//trainer/data/tokenizer",
        "//trainer/io",
    ],
)

weft_test(
    name = "jinja_test",
    data = ["testdata/recorded.json"],
    deps = [
        ":jinja",
        "//trainer/io",
    ],
)
