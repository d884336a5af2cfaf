load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "printable",
    files = ["printable"],
    deps = ["//trainer/data/tokenizer"],
)

# A file of its own, so that a new commit compiles nothing else.
genrule(
    name = "version_source",
    srcs = ["//:MODULE.bazel"],
    outs = ["version.cc"],
    cmd = """
version=$$(sed -n 's/^ *version = "\\(.*\\)",$$/\\1/p' $<)
commit=$$(sed -n 's/^STABLE_WEFT_COMMIT //p' bazel-out/stable-status.txt)
cat >$@ <<END
#include "trainer/cli/version.h"
const char weft::trainer::kVersion[] = "$$version";
const char weft::trainer::kCommit[] = "$${commit:-unknown}";
END
""",
    stamp = True,
)

weft_library(
    name = "version",
    srcs = ["version.cc"],
    files = ["version"],
)

weft_library(
    name = "main",
    files = [
        "*command*",
        "arguments",
        "launch",
        "main",
        "stop_texts",
    ],
    deps = [
        ":printable",
        ":version",
        "//autograd",
        "//autograd/passes",
        "//pipeline",
        "//pipeline/schedule",
        "//pipeline/schedule:draw",
        "//runtime/comm:communicator",
        "//runtime/comm:mpi",
        "//runtime/comm:threads",
        "//sharding",
        "//sharding/params",
        "//trainer/checkpoint:storage",
        "//trainer/cli/selftest",
        "//trainer/compiler",
        "//trainer/config",
        "//trainer/config:toml",
        "//trainer/data:files",
        "//trainer/data/text",
        "//trainer/data/tokenizer",
        "//trainer/data/tokenizer/chat",
        "//trainer/engine:options",
        "//trainer/hub",
        "//trainer/io",
        "//trainer/machine",
        "//trainer/models",
        "//trainer/models/folder",
        "//trainer/planner",
        "//trainer/planner/calibrate",
        "//trainer/planner/page",
        "//trainer/planner/search",
        "//trainer/train",
        "//trainer/train/resume",
    ],
)

GPU_TESTS = [
    "gpu_test.cc",
    "planner_test.cc",
    "step_kernels_test.cc",
]

weft_test(
    name = "cli_test",
    srcs = glob(
        ["*_test.cc"],
        exclude = GPU_TESTS,
    ),
    data = [
        "//examples:quickstart",
        "//examples:run_files",
        "//trainer/checkpoint:stored_versions",
        "//trainer/data/tokenizer:sample",
        "//trainer/models/program:taggers",
    ],
    shard_count = 4,
    # mpiexec listens on every interface that it can see.
    tags = ["block-network"],
    deps = [
        ":printable",
        "//pipeline/schedule",
        "//trainer/checkpoint:storage",
        "//trainer/data/tokenizer",
        "//trainer/io",
        "//trainer/testing:mock_hub",
        "//trainer/testing:run_weft",
        "//trainer/testing:scratch_files",
        "//trainer/train/watch",
    ],
)

weft_test(
    name = "gpu_test",
    srcs = GPU_TESTS,
    data = ["//trainer:weft_emulated"],
    shard_count = 3,
    tags = ["block-network"],
    deps = [
        "//trainer/io",
        "//trainer/testing:run_weft",
        "//trainer/testing:scratch_files",
    ],
)
