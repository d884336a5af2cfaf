package(default_visibility = ["//trainer:__subpackages__"])

cc_library(
    name = "download",
    srcs = [
        "cache.cc",
        "client.cc",
        "digest.cc",
        "http.cc",
        "libraries.cc",
        "libraries.h",
        "progress.cc",
        "rate_limit.cc",
        "rate_limit.h",
        "settings.cc",
        "url.cc",
    ],
    hdrs = [
        "cache.h",
        "client.h",
        "digest.h",
        "http.h",
        "progress.h",
        "settings.h",
        "url.h",
    ],
    linkopts = ["-ldl"],
    deps = [
        "//autograd/base",
        "//third_party:absl",
        "//third_party:curl",
        "//trainer/hub:hub_cache_path",
        "//trainer/hub:hub_name",
        "//trainer/io:environment",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)

cc_library(
    name = "mock_hub",
    testonly = True,
    srcs = ["mock_hub.cc"],
    hdrs = ["mock_hub.h"],
    deps = [
        ":download",
        "//third_party:absl",
        "//third_party:glog",
        "//trainer/io:file",
        "//trainer/io:json",
    ],
)
