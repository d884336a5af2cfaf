package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "model_config",
    srcs = ["model_config.cc"],
    hdrs = ["model_config.h"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:json",
    ],
)

cc_library(
    name = "model_folder",
    srcs = [
        "export_mark.cc",
        "model_export.cc",
        "model_folder.cc",
    ],
    hdrs = [
        "export_mark.h",
        "model_export.h",
        "model_folder.h",
    ],
    deps = [
        ":hub_cache_path",
        ":model_config",
        ":model_files",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:safetensors",
    ],
)

cc_library(
    name = "model_files",
    hdrs = ["model_files.h"],
)

cc_library(
    name = "hub_name",
    srcs = ["hub_name.cc"],
    hdrs = ["hub_name.h"],
    deps = ["//third_party:absl"],
)

cc_library(
    name = "hub_cache_path",
    srcs = ["hub_cache_path.cc"],
    hdrs = ["hub_cache_path.h"],
    deps = [
        "//trainer/io:environment",
        "//trainer/io:file",
    ],
)

cc_library(
    name = "resolve",
    srcs = [
        "resolve.cc",
        "snapshot.cc",
        "snapshot.h",
        "snapshot_download.cc",
        "snapshot_download.h",
    ],
    hdrs = ["resolve.h"],
    deps = [
        ":hub_cache_path",
        ":hub_name",
        ":model_config",
        ":model_files",
        ":model_folder",
        "//autograd/base",
        "//third_party:absl",
        "//trainer/hub/download",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)

cc_test(
    name = "resolve_test",
    size = "small",
    srcs = [
        "hub_cache_path_test.cc",
        "resolve_faults_test.cc",
        "resolve_test.cc",
        "testing.h",
    ],
    deps = [
        ":hub_cache_path",
        ":hub_name",
        ":model_folder",
        ":resolve",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/hub/download",
        "//trainer/hub/download:mock_hub",
        "//trainer/io:file",
        "//trainer/io:testing",
    ],
)

cc_test(
    name = "hub_test",
    size = "small",
    srcs = ["hub_test.cc"],
    deps = [
        ":model_config",
        ":model_folder",
        "//autograd/base",
        "//autograd/base:testing",
        "//third_party:absl",
        "//third_party:gtest",
        "//third_party:gtest_main",
        "//trainer/io:file",
        "//trainer/io:json",
        "//trainer/io:safetensors",
        "//trainer/io:testing",
    ],
)
