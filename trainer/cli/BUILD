package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "printable",
    srcs = ["printable.cc"],
    hdrs = ["printable.h"],
    deps = ["//trainer/tokenizer:unicode"],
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
const char weft::kVersion[] = "$$version";
const char weft::kCommit[] = "$${commit:-unknown}";
END
""",
    stamp = True,
)

cc_library(
    name = "version",
    srcs = ["version.cc"],
    hdrs = ["version.h"],
)

cc_library(
    name = "main",
    srcs = [
        "arguments.cc",
        "arguments.h",
        "checkpoint_commands.cc",
        "commands.h",
        "data_command.cc",
        "download_command.cc",
        "launch.cc",
        "launch.h",
        "main.cc",
        "opt_command.cc",
        "plan_commands.cc",
        "sample_command.cc",
        "schedule_command.cc",
        "selftest_command.cc",
        "tokenize_command.cc",
        "train_command.cc",
    ],
    deps = [
        ":printable",
        ":version",
        "//autograd/base",
        "//autograd/passes",
        "//autograd/text",
        "//pipeline",
        "//pipeline/schedule",
        "//pipeline/schedule:draw",
        "//runtime/comm:mpi",
        "//runtime/comm:start_thread",
        "//runtime/comm:threads",
        "//sharding",
        "//sharding/params",
        "//third_party:absl",
        "//third_party:glog",
        "//trainer/checkpoint",
        "//trainer/config",
        "//trainer/data:data_file",
        "//trainer/data:glob",
        "//trainer/data/text",
        "//trainer/engine",
        "//trainer/engine:compile",
        "//trainer/engine:host",
        "//trainer/hub:model_folder",
        "//trainer/hub:resolve",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/machine",
        "//trainer/models:sampler",
        "//trainer/planner",
        "//trainer/planner/calibrate",
        "//trainer/planner/page",
        "//trainer/planner/search",
        "//trainer/selftest",
        "//trainer/tokenizer",
        "//trainer/tokenizer/chat",
        "//trainer/train",
        "//trainer/train:data_report",
        "//trainer/train:export",
        "//trainer/train:job",
        "//trainer/train:validation",
        "//trainer/train:verify",
        "//trainer/train/resume",
    ],
)

cc_library(
    name = "testing",
    testonly = True,
    srcs = ["testing.cc"],
    hdrs = ["testing.h"],
    data = [
        "//trainer:oracle_cases",
        "//trainer:weft",
    ],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//third_party:glog",
        "//third_party:gtest",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_library(
    name = "oracle",
    testonly = True,
    srcs = ["oracle.cc"],
    hdrs = ["oracle.h"],
    deps = [
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//trainer/io:json",
        "//trainer/io:safetensors",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "oracle_test",
    srcs = ["oracle_test.cc"],
    # mpiexec listens on every interface that it can see.
    tags = ["block-network"],
    deps = [
        ":oracle",
        "//pipeline/schedule",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
    ],
)

cc_test(
    name = "gpu_test",
    srcs = ["gpu_test.cc"],
    data = ["//trainer:weft_emulated"],
    deps = [
        ":oracle",
        ":testing",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "cli_test",
    srcs = ["cli_test.cc"],
    data = ["//examples:quickstart"],
    tags = ["block-network"],
    deps = [
        ":printable",
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "resume_test",
    srcs = [
        "launch_test.cc",
        "lost_files_test.cc",
        "meant_data_test.cc",
        "outputs_test.cc",
        "resume_test.cc",
        "run_folder_test.cc",
        "stored_runs_test.cc",
        "tiny_run.h",
    ],
    data = [
        "//trainer/checkpoint:stored_versions",
        "//trainer/tokenizer:sample",
    ],
    tags = ["block-network"],
    deps = [
        ":testing",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/checkpoint",
        "//trainer/io:json",
        "//trainer/io:testing",
        "//trainer/train/watch",
    ],
)

cc_test(
    name = "loading_test",
    srcs = ["loading_test.cc"],
    deps = [
        ":testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/hub/download:mock_hub",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "inspect_test",
    srcs = ["inspect_test.cc"],
    deps = [
        ":testing",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "schedule_test",
    srcs = ["schedule_test.cc"],
    deps = [
        ":testing",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "text_test",
    srcs = ["text_test.cc"],
    data = ["//trainer/tokenizer:sample"],
    deps = [
        ":testing",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "planner_test",
    srcs = ["planner_test.cc"],
    data = ["//trainer:weft_emulated"],
    tags = ["block-network"],
    deps = [
        ":testing",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "examples_test",
    srcs = ["examples_test.cc"],
    data = [
        "//examples:run_files",
        "//trainer/tokenizer:sample",
    ],
    deps = [
        ":testing",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:json",
        "//trainer/io:testing",
    ],
)
