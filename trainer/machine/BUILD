package(default_visibility = ["//trainer:__subpackages__"])

# Each file as a pair of its name and its text.
genrule(
    name = "built_in",
    srcs = glob(["*.toml"]),
    outs = ["built_in.inc"],
    cmd = """for file in $(SRCS); do
      printf '{"%s", R"toml(%s\\n)toml"},\\n' "$$(basename "$$file" .toml)" "$$(cat "$$file")"
    done >$@""",
)

cc_library(
    name = "machine",
    srcs = [
        "built_in.inc",
        "known.cc",
        "machine_costs.cc",
        "machine_file.cc",
    ],
    hdrs = [
        "known.h",
        "machine.h",
        "machine_costs.h",
        "machine_file.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//autograd/ops",
        "//runtime/cpu",
        "//runtime/cuda/choice",
        "//third_party:absl",
        "//trainer/config:spelling",
        "//trainer/config:toml",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)

cc_test(
    name = "machine_test",
    srcs = ["machine_test.cc"],
    deps = [
        ":machine",
        "//autograd/base:testing",
        "//autograd/testing",
        "//third_party:absl",
        "//third_party:gtest_main",
        "//trainer/io:testing",
    ],
)
