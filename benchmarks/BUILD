cc_binary(
    name = "fma_peak",
    srcs = ["fma_peak.cc"],
    deps = ["//third_party:absl"],
)

filegroup(
    name = "gpu_peer",
    srcs = [
        "gpu_report.sh",
        "torch_gpu.py",
        "torch_train.py",
        "workloads.json",
    ],
    visibility = ["//trainer:__pkg__"],
)

sh_test(
    name = "gpu_report_test",
    srcs = ["gpu_report_test.sh"],
    data = [
        ":gpu_peer",
        "//trainer:weft_emulated",
    ],
)

exports_files(
    ["workloads.json"],
    visibility = ["//trainer/testing/sweep:__pkg__"],
)
