filegroup(
    name = "quickstart",
    srcs = glob(["quickstart/**"]),
    visibility = ["//trainer:__subpackages__"],
)
