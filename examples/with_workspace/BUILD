cc_binary(
    name = "schedules",
    srcs = ["schedules.cc"],
    deps = [
        "@weft//pipeline/schedule",
        "@weft//pipeline/schedule:draw",
    ],
)
