load("//tools:cc.bzl", "weft_library", "weft_test")

package(default_visibility = [
    "//runtime:__subpackages__",
    "//trainer:__subpackages__",
])

cc_library(
    name = "communicator",
    hdrs = [
        "communicator.h",
        "op_label.h",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
    ],
)

cc_library(
    name = "start_thread",
    hdrs = ["start_thread.h"],
    deps = ["//third_party:absl"],
)

weft_library(
    name = "collective",
    srcs = [
        "collective.cc",
        "reduce.cc",
    ],
    hdrs = [
        "abort_flag.h",
        "collective.h",
        "countdown.h",
        "reduce.h",
        "watchdog.h",
    ],
    visibility = ["//runtime/cuda/executor:__pkg__"],
    deps = [
        ":communicator",
        ":start_thread",
        "//autograd/base",
        "//third_party:absl",
        "//third_party:hwy",
    ],
)

weft_library(
    name = "threads",
    srcs = ["threads.cc"],
    hdrs = ["threads.h"],
    deps = [
        ":collective",
        ":communicator",
        "//autograd/base",
        "//third_party:absl",
        "//third_party:glog",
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
        "//conditions:default": [
            "mpi_channel.cc",
            "mpi_channel.h",
            "mpi_communicator.cc",
            "mpi_job.cc",
            "mpi_job.h",
            "mpi_launch.cc",
            "mpi_library.h",
            "mpiexec.cc",
            "mpiexec.h",
            "process.cc",
            "process.h",
            "rank_guard.cc",
            "rank_guard.h",
        ],
    }),
    hdrs = MPI_HEADERS,
    visibility = ["//visibility:public"],
    deps = [
        ":collective",
        ":communicator",
        "//autograd/base",
        "//runtime:shared_library",
        "//third_party:absl",
        "//third_party:mpi",
    ],
)

weft_test(
    name = "mpi_absent_test",
    srcs = MPI_HEADERS + [
        "mpi_absent.cc",
        "mpi_absent_test.cc",
    ],
    deps = [
        ":communicator",
    ],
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
