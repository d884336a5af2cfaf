load("//tools:cc.bzl", "weft_library", "weft_test")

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

weft_library(
    name = "machine",
    srcs = [
        "built_in.inc",
        "host.cc",
        "known.cc",
        "machine_costs.cc",
        "machine_file.cc",
    ],
    hdrs = [
        "host.h",
        "known.h",
        "machine.h",
        "machine_costs.h",
        "machine_file.h",
    ],
    deps = [
        "//autograd/analysis",
        "//autograd/base",
        "//autograd/ir",
        "//runtime/cpu",
        "//runtime/cuda/choice",
        "//third_party:absl",
        "//trainer/config:toml",
        "//trainer/io",
    ],
)

weft_test(
    name = "machine_test",
    deps = [
        ":machine",
        "//autograd/testing",
        "//trainer/testing:scratch_files",
    ],
)
