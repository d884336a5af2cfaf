cc_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    deps = ["//third_party:absl"],
)

filegroup(
    name = "gpu_peer",
    srcs = [
        "torch_gpu.py",
        "torch_train.py",
        "workloads.json",
    ],
    visibility = ["//trainer:__pkg__"],
)

exports_files(
    ["workloads.json"],
    visibility = ["//trainer/sweep:__pkg__"],
)
