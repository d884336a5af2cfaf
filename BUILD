exports_files([
    ".clang-tidy",
    "MODULE.bazel",
])
