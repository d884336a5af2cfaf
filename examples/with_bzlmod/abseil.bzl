"""A copy of Abseil that has its logging. A project with a network would use @abseil-cpp."""

_BUILD = """
cc_library(
    name = "abseil",
    hdrs = glob(["include/**"]),
    includes = ["include"],
    linkopts = {linkopts},
    visibility = ["//visibility:public"],
)
"""

def _installed_abseil_impl(ctx):
    # bazelw sets WEFT_PREFIX.
    prefix = ctx.getenv("ABSEIL_PREFIX") or ctx.getenv("WEFT_PREFIX")
    if not prefix:
        fail("set ABSEIL_PREFIX to the folder that holds Abseil's include/ and lib/")
    ctx.symlink(prefix + "/include/absl", "include/absl")
    linkopts = ["-L%s/lib" % prefix, "-Wl,-rpath,%s/lib" % prefix, "-Wl,--push-state,--as-needed"]
    for file in sorted([path.basename for path in ctx.path(prefix + "/lib").readdir()]):
        if file.startswith("libabsl_") and file.endswith(".so"):
            linkopts.append("-l:" + file)
    ctx.file("BUILD", _BUILD.format(linkopts = linkopts + ["-Wl,--pop-state"]))

installed_abseil = repository_rule(implementation = _installed_abseil_impl)
