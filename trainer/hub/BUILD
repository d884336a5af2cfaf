load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "hub",
    deps = [
        "//runtime:shared_library",
        "//third_party:curl",
        "//trainer/hub/names",
        "//trainer/io",
        "//trainer/models/families",
        "//trainer/models/folder",
    ],
)

weft_test(
    name = "hub_test",
    deps = [
        ":hub",
        "//trainer/hub/names",
        "//trainer/io",
        "//trainer/models/folder",
        "//trainer/testing:mock_hub",
        "//trainer/testing:scratch_files",
    ],
)
