load("//tools:cc.bzl", "weft_library", "weft_test")

weft_library(
    name = "text",
    files = [
        "data_text",
        "python_json",
        "unpacker",
    ],
    deps = [
        "//third_party:zlib",
        "//third_party:zstd",
        "//trainer/io",
    ],
)

weft_library(
    name = "rows",
    files = [
        "csv",
        "csv_header",
        "duckdb",
        "json_array",
        "json_lines",
        "json_lines_writer",
        "parquet",
        "read_ahead",
        "text_pipe",
    ],
    deps = [
        ":text",
        "//runtime:shared_library",
        "//runtime/comm:communicator",
        "//third_party:duckdb",
        "//trainer/data:files",
        "//trainer/io",
    ],
)

weft_test(
    name = "readers_test",
    deps = [
        ":rows",
        "//third_party:zlib",
        "//third_party:zstd",
        "//trainer/data:files",
        "//trainer/io",
        "//trainer/testing:scratch_files",
    ],
)
