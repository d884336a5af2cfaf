cc_binary(
    name = "classifier",
    srcs = ["classifier.cc"],
    deps = [
        "@abseil",
        "@weft//autograd",
        "@weft//trainer:engine",
    ],
)

cc_binary(
    name = "sharding_alone",
    srcs = ["sharding_alone.cc"],
    deps = [
        "@abseil",
        "@weft//autograd",
        "@weft//sharding",
    ],
)

cc_binary(
    name = "pipeline_alone",
    srcs = ["pipeline_alone.cc"],
    deps = [
        "@abseil",
        "@weft//autograd",
        "@weft//pipeline/backward",
        "@weft//pipeline/schedule",
    ],
)
