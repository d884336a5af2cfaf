load("//third_party/cuda:defs.bzl", "if_cuda")
load("//tools:facade.bzl", "facade")

package(default_visibility = ["//visibility:public"])

facade(
    name = "engine",
    hdrs = [
        "//trainer/engine:batch.h",
        "//trainer/engine:engine.h",
        "//trainer/engine:initializers.h",
        "//trainer/engine:options.h",
        "//trainer/machine:machine.h",
    ],
    deps = ["//trainer/engine"],
)

cc_binary(
    name = "weft",
    deps = ["//trainer/cli:main"] + if_cuda(["//runtime/cuda:gpu"]),
)

# The same, with emulated GPUs.
cc_binary(
    name = "weft_emulated",
    testonly = True,
    deps = [
        "//runtime/cuda:emulated",
        "//trainer/cli:main",
    ],
)

# A relocatable archive: see docs/clusters.md.
genrule(
    name = "dist",
    srcs = [
        ":weft",
        "//benchmarks:gpu_peer",
    ],
    outs = ["weft.tar.gz"],
    cmd = "$(location //tools:make_dist.sh) $@ $(WEFT_PREFIX) $(location //tools:dist_mpirun.sh) $(SRCS)",
    toolchains = ["//third_party/conda:prefix"],
    tools = [
        "//tools:dist_mpirun.sh",
        "//tools:make_dist.sh",
    ],
)

sh_binary(
    name = "quickstart",
    srcs = ["quickstart.sh"],
    args = ["$(rootpath :weft)"],
    data = [":weft"],
)

filegroup(
    name = "oracle_cases",
    testonly = True,
    srcs = glob(["testdata/oracle/**"]),
    visibility = [":__subpackages__"],
)
