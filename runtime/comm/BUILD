load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

weft_library(
    name = "communicator",
    files = [
        "communicator",
        "op_label",
        "start_thread",
    ],
)

weft_library(
    name = "collective",
    files = [
        "abort_flag",
        "collective",
        "countdown",
        "reduce",
        "watchdog",
    ],
    visibility = [
        "//runtime/cpu/kernels:__pkg__",
        "//runtime/cuda/executor:__pkg__",
    ],
    deps = [
        ":communicator",
        "//third_party:hwy",
    ],
)

weft_library(
    name = "threads",
    files = ["threads"],
    deps = [
        ":collective",
        ":communicator",
        "//third_party:hwy",
    ],
)

MPI_HEADERS = [
    "mpi_communicator.h",
    "mpi_launch.h",
]

weft_library(
    name = "mpi",
    srcs = select({
        "//third_party:without_mpi": ["mpi_absent.cc"],
        "//conditions:default": glob(
            [
                "mpi*",
                "process.*",
                "rank_guard.*",
            ],
            exclude = MPI_HEADERS + [
                "mpi_absent*",
                "*_test.cc",
            ],
        ),
    }),
    hdrs = MPI_HEADERS,
    files = [],
    visibility = ["//visibility:public"],
    deps = [
        ":collective",
        ":communicator",
        "//runtime:shared_library",
        "//third_party:mpi",
    ],
)

weft_test(
    name = "mpi_absent_test",
    srcs = MPI_HEADERS + [
        "mpi_absent.cc",
        "mpi_absent_test.cc",
    ],
    deps = [":communicator"],
)

weft_test(
    name = "communicator_test",
    srcs = [
        "communicator_test.cc",
        "mpi_test.cc",
        "threads_test.cc",
    ],
    # mpiexec listens on every interface that it can see.
    tags = ["block-network"],
    deps = [
        ":communicator",
        ":mpi",
        ":threads",
        "//runtime/testing:launch_ranks",
    ],
)

cc_binary(
    name = "threads_benchmark",
    testonly = True,
    srcs = ["threads_benchmark.cc"],
    deps = [
        ":communicator",
        ":threads",
        "//third_party:absl",
        "//third_party:benchmark",
        "//third_party:benchmark_main",
        "//third_party:glog",
    ],
)
