load("//third_party/cuda:defs.bzl", "if_cuda")
load("//tools:cc.bzl", "facade")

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
    deps = [
        "//trainer/engine",
        "//trainer/engine:options",
    ],
)

facade(
    name = "importer",
    hdrs = ["//trainer/importer:importer.h"],
    deps = [
        ":engine",
        "//trainer/importer",
    ],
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

# Relocatable archives, with Open MPI and DuckDB and without: see docs/clusters.md.
[
    genrule(
        name = name,
        srcs = [
            ":weft",
            "//benchmarks:gpu_peer",
        ] + extras + if_cuda(["//third_party:cutlass_licence"]),
        outs = [archive],
        cmd = "$(location //tools:make_dist.sh) $@ $(WEFT_PREFIX) %s $(location %s) $(SRCS)" % (mpi, mpirun),
        toolchains = ["//third_party/conda:prefix"],
        tools = [
            mpirun,
            "//tools:make_dist.sh",
        ],
    )
    for name, archive, mpi, mpirun, extras in [
        (
            "dist",
            "weft.tar.gz",
            "with-mpi",
            "//tools:dist_mpirun.sh",
            ["//third_party:duckdb_library"],
        ),
        ("dist_slim", "weft-slim.tar.gz", "without-mpi", "//tools:dist_without_mpi.sh", []),
    ]
]

sh_binary(
    name = "quickstart",
    srcs = ["quickstart.sh"],
    args = ["$(rootpath :weft)"],
    data = [":weft"],
)
