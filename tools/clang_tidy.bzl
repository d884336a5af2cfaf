"""Runs clang-tidy as one cached action per translation unit: ./bazelw build --config=tidy TARGETS."""

load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "use_cpp_toolchain")
load("@deps//:paths.bzl", "PREFIX")
load("@weft_dev//:paths.bzl", "DEV_PREFIX")
load(":cc.bzl", "JoinedSourcesInfo")
load(":precompiled_header.bzl", "compiler_flags", "precompile")

_PrecompiledInfo = provider("A precompiled header in the format of clang-tidy's clang.", fields = ["file"])

# This clang-tidy lives apart from the compiler, whose standard library it has to read. Compiler
# warnings are the build's business.
_FLAGS = ["--gcc-toolchain=" + PREFIX, "-w"]

# Quiet unless there is a finding. clang-tidy ignores #line, so awk puts a finding in a joined source
# back in the file that it came from, and takes the sandbox's prefix off other paths.
_COMMAND = r"""
log=$1 file=$2; shift 2
"$@" >"$log" 2>&1 && exit
sed -E "s|^$PWD/(\./)?||" "$log" | awk -F: -v OFS=: -v file="$file" '
  NR == FNR { if (/^#line 1 /) { split($0, words, /"/); start = FNR }; if (start) at[FNR] = words[2] ":" FNR - start; next }
  $1 == file && $2 in at { $0 = at[$2] substr($0, length($1 $2) + 2) } 1' "$file" -
exit 1
"""

def _stem(file):
    return file.path.rpartition(".")[0]

def _files_to_check(rule):
    """Returns the sources, and the headers that no source of the same name brings along.

    A .cu file is checked as the emulator compiles it, and brings along the .cuh files.
    """
    files = getattr(rule.files, "srcs", []) + getattr(rule.files, "hdrs", [])
    sources = [file for file in files if file.extension in ["cc", "cu"]]
    joined = [t[JoinedSourcesInfo].sources for t in getattr(rule.attr, "srcs", []) if JoinedSourcesInfo in t]
    if not joined:
        sources = [file for file in sources if file.is_source]
    covered = [_stem(file) for group in joined + [sources] for file in group]

    # Highway's -inl.h files make sense only inside the sources that include them.
    return sources, [
        file
        for file in files
        if file.extension == "h" and _stem(file) not in covered and not file.path.endswith("-inl.h")
    ]

def _own_flags(ctx):
    """The target's copts and local_defines, which Bazel reads as a shell would."""
    copts = [text for text in getattr(ctx.rule.attr, "copts", []) if "-include-pch" not in text]
    defines = ["-D" + text for text in getattr(ctx.rule.attr, "local_defines", [])]
    return [word for text in copts + defines for word in ctx.tokenize(text)]

def _clang_tidy_impl(target, ctx):
    if ctx.rule.kind == "precompiled_header":
        output = ctx.actions.declare_file("_tidy/%s.pch" % ctx.label.name)
        precompile(ctx, ctx.rule.attr, [DEV_PREFIX + "/bin/clang++-22"] + _FLAGS, output)
        return [_PrecompiledInfo(file = output)]
    if not ctx.rule.kind.startswith("cc_") or CcInfo not in target:
        return []

    # The labels in //third_party lead to outside code, and a facade has no files of its own.
    if target.label.workspace_name or "facade" in ctx.rule.attr.tags:
        return []
    private_deps = getattr(ctx.rule.attr, "implementation_deps", [])
    context = cc_common.merge_compilation_contexts(
        compilation_contexts = [t[CcInfo].compilation_context for t in [target] + private_deps],
    )
    flags = compiler_flags(ctx, context, _own_flags(ctx)) + _FLAGS + ["-xc++"]
    precompiled = [dep[_PrecompiledInfo].file for dep in ctx.rule.attr.deps if _PrecompiledInfo in dep]
    for file in precompiled:
        flags += ["-include-pch", file.path]

    # The tag "nolint:CHECK" is for findings that lie in an outside header, beyond a NOLINT comment.
    skipped = [tag.removeprefix("nolint:") for tag in ctx.rule.attr.tags if tag.startswith("nolint:")]
    checks = ["--checks=-" + ",-".join(skipped)] if skipped else []

    # Parsing a header with the sources costs far less than parsing it apart.
    sources, headers = _files_to_check(ctx.rule)
    if sources:
        flags += ["-include" + header.path for header in headers]
    logs = []
    for file in sources or headers:
        log = ctx.actions.declare_file("_tidy/%s/%s.log" % (ctx.label.name, file.short_path))
        ctx.actions.run_shell(
            inputs = depset([file, ctx.file._config] + precompiled, transitive = [context.headers]),
            outputs = [log],
            command = _COMMAND,
            arguments = [
                log.path,
                file.path,
                DEV_PREFIX + "/bin/clang-tidy",
                "--quiet",
                "--config-file=" + ctx.file._config.path,
            ] + checks + [file.path, "--"] + flags,
            mnemonic = "ClangTidy",
            progress_message = "Linting " + file.short_path,
        )
        logs.append(log)
    return [OutputGroupInfo(clang_tidy = depset(logs))]

clang_tidy = aspect(
    implementation = _clang_tidy_impl,
    attr_aspects = ["deps"],
    attrs = {
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_config": attr.label(default = "//:.clang-tidy", allow_single_file = True),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
