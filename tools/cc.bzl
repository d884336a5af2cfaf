"""C++ targets whose sources are compiled as one translation unit.

Weft's files are small and the headers that they share are not, so most of a file's compile time
goes to parsing and instantiating what its neighbours need too. Sources of one target therefore
share an anonymous namespace. `--define=separate_sources=true` compiles each file by itself.
"""

JoinedSourcesInfo = provider("The files that a joined source was made from.", fields = ["sources"])

# Who may use a package's private libraries by default, where that is more than the package itself.
_USERS = {"autograd": [""], "runtime": ["runtime", "trainer"]}

# The files are pasted, not included: some warnings and lint checks look only at the main file.
# The #undef tells clang-tidy that includes may repeat after it.
_JOIN = r"""
out=$1; shift
awk 'FNR == 1 { print "#undef WEFT_NEXT_FILE\n#line 1 \"" FILENAME "\"" } 1' "$@" >"$out"
"""

def _joined_sources_impl(ctx):
    sources = [file for file in ctx.files.srcs if file.extension == "cc"]
    if len(sources) < 2 or ctx.var.get("separate_sources") == "true":
        return [DefaultInfo(files = depset(ctx.files.srcs))]
    joined = ctx.actions.declare_file(ctx.label.name + ".cc")
    ctx.actions.run_shell(
        inputs = sources,
        outputs = [joined],
        command = _JOIN,
        arguments = [file.path for file in [joined] + sources],
        mnemonic = "JoinSources",
    )
    headers = [file for file in ctx.files.srcs if file not in sources]
    return [DefaultInfo(files = depset([joined] + headers)), JoinedSourcesInfo(sources = sources)]

_joined_sources = rule(
    implementation = _joined_sources_impl,
    attrs = {"srcs": attr.label_list(allow_files = True)},
)

def _joined(name, srcs):
    """Returns what to give target `name` in place of `srcs`."""
    if not srcs:
        return []
    _joined_sources(name = name + "_sources", srcs = srcs, visibility = ["//visibility:private"])
    return [name + "_sources"]

def _glob(files, ending, exclude = []):
    return native.glob([file + ending for file in files], exclude = exclude, allow_empty = True)

def _compiled_with(headers, copts, deps):
    """Returns `copts` and `deps` for a target that starts from a precompiled_header."""
    headers = Label("//tools:" + headers)

    # Clang's check would refuse the flags of layering_check. Bazel keeps the file up to date.
    flags = ["-include-pch $(execpath %s)" % headers, "-Xclang=-fno-validate-pch"]
    return {
        "copts": copts + select({Label("//tools:precompile"): flags, "//conditions:default": []}),
        "deps": deps + select({Label("//tools:precompile"): [headers], "//conditions:default": []}),
    }

def weft_library(name, files = ["*"], srcs = [], hdrs = None, deps = [], **kwargs):
    """A cc_library that may use Abseil, glog and //autograd/base without naming them.

    Args:
      name: of the library.
      files: its sources and headers, as globs without the ending. Tests are left out.
      srcs: any others, such as generated or selected ones.
      hdrs: those of its headers that dependents may include; by default, all.
      deps: as for cc_library.
      **kwargs: likewise. With `copts` of its own, it does without the precompiled header.
    """
    package = native.package_name().partition("/")[0]
    users = ["//%s:__subpackages__" % user for user in _USERS.get(package, [package])]
    kwargs.setdefault("visibility", users)
    hdrs = _glob(files, ".h") if hdrs == None else hdrs
    native.exports_files(hdrs, visibility = users)  # For facades.
    srcs = _glob(files, ".cc", ["*_test.cc", "*_benchmark.cc"]) + _glob(files, ".h", hdrs) + srcs
    deps = deps + [Label("//third_party:absl"), Label("//third_party:glog")]
    if native.package_name() != "autograd/base":
        deps.append(Label("//autograd/base"))
    kwargs |= {"deps": deps} if "copts" in kwargs else _compiled_with("library_headers", [], deps)
    native.cc_library(name = name, srcs = _joined(name, srcs), hdrs = hdrs, **kwargs)

def weft_test(name, srcs = None, deps = [], optimize = False, **kwargs):
    """A GoogleTest binary. The tests' own code is not optimised, since that takes longer than it saves.

    Args:
      name: of the test.
      srcs: by default, every test in the folder.
      deps: what it needs besides GoogleTest, Abseil, glog, //autograd and //autograd/testing.
      optimize: whether to optimise it after all, for a test that does arithmetic of its own.
      **kwargs: as for cc_test.
    """
    deps = deps + [Label("//autograd" + part) for part in ["", "/testing", "/testing:status_matchers"]]
    deps += [Label("//third_party:" + library) for library in ["absl", "glog", "gtest", "gtest_main"]]
    kwargs |= {"deps": deps} if optimize else _compiled_with("test_headers", ["-O0"], deps)
    kwargs["timeout"] = "long"  # Under -c dbg, some take over five minutes.
    native.cc_test(name = name, srcs = _joined(name, srcs or native.glob(["*_test.cc"])), **kwargs)

def facade(name, hdrs, deps):
    """Offers other projects `hdrs`, which are some of the headers of the private `deps`."""
    native.cc_library(name = name, hdrs = hdrs, deps = deps, tags = ["facade"], visibility = ["//visibility:public"])
