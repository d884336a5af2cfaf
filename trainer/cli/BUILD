package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "printable",
    srcs = ["printable.cc"],
    hdrs = ["printable.h"],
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
        "//trainer/tokenizer:settings",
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
        "outputs_test.cc",
        "resume_test.cc",
        "run_folder_test.cc",
        "tiny_run.h",
    ],
    data = ["//trainer/checkpoint:stored_versions"],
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
