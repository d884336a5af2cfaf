load(":precompiled_header.bzl", "precompiled_header")

package(default_visibility = ["//:__subpackages__"])

exports_files([
    "dist_mpirun.sh",
    "dist_without_mpi.sh",
    "make_dist.sh",
])

# Set by .bazelrc, and so not in other projects, whose compiler and Abseil may be their own.
config_setting(
    name = "precompile",
    define_values = {"precompiled_headers": "true"},
    flag_values = {"//third_party:absl": "@deps//:absl"},
)

COMMON_HEADERS = [
    "algorithm",
    "array",
    "atomic",
    "bit",
    "chrono",
    "cmath",
    "condition_variable",
    "deque",
    "filesystem",
    "functional",
    "iostream",
    "map",
    "memory",
    "mutex",
    "numeric",
    "optional",
    "ranges",
    "set",
    "span",
    "string",
    "thread",
    "variant",
    "vector",
    "absl/container/flat_hash_map.h",
    "absl/container/flat_hash_set.h",
    "absl/functional/function_ref.h",
    "absl/status/statusor.h",
    "absl/strings/ascii.h",
    "absl/strings/match.h",
    "absl/strings/numbers.h",
    "absl/strings/str_cat.h",
    "absl/strings/str_format.h",
    "absl/strings/str_join.h",
    "absl/strings/str_replace.h",
    "absl/strings/str_split.h",
    "absl/time/time.h",
]

precompiled_header(
    name = "library_headers",
    includes = COMMON_HEADERS,
)

precompiled_header(
    name = "test_headers",
    copts = ["-O0"],
    includes = COMMON_HEADERS + ["gmock/gmock.h"],
)
