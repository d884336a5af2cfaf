cc_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    deps = ["//third_party:absl"],
)
