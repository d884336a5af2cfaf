"""A header that Weft's clang parses once for all of Weft's targets."""

load("@bazel_tools//tools/build_defs/cc:action_names.bzl", "ACTION_NAMES")
load("@bazel_tools//tools/cpp:toolchain_utils.bzl", "find_cpp_toolchain", "use_cpp_toolchain")

def compiler_flags(ctx, context, copts):
    """The flags with which the toolchain would compile C++, less those of layering_check.

    Args:
      ctx: of a rule or an aspect that has the C++ toolchain and fragment.
      context: a CompilationContext, for include folders and defines.
      copts: further flags.

    Returns:
      A list of strings.
    """
    toolchain = find_cpp_toolchain(ctx)
    features = cc_common.configure_features(
        ctx = ctx,
        cc_toolchain = toolchain,
        requested_features = ctx.features,
        unsupported_features = ctx.disabled_features + ["layering_check", "module_maps"],
    )
    variables = cc_common.create_compile_variables(
        cc_toolchain = toolchain,
        feature_configuration = features,
        include_directories = context.includes,
        preprocessor_defines = context.defines,
        quote_include_directories = context.quote_includes,
        system_include_directories = context.system_includes,
        use_pic = True,
        user_compile_flags = ctx.fragments.cpp.copts + ctx.fragments.cpp.cxxopts + copts,
    )
    return cc_common.get_memory_inefficient_command_line(
        action_name = ACTION_NAMES.cpp_compile,
        feature_configuration = features,
        variables = variables,
    )

# A precompiled header records the paths of its files, and those in a sandbox do not last. So the
# list of includes is read from standard input, and they are found in the environment itself.
_PRECOMPILE = """
list=$1; shift
printf '#include <%s>\\n' $list | "$@" -fpch-instantiate-templates -Xclang -fno-pch-timestamp -xc++-header -
"""

def precompile(ctx, attributes, compiler, output):
    """Makes `output` from the `attributes` of a precompiled_header, with `compiler` and its flags."""
    flags = compiler_flags(ctx, cc_common.create_compilation_context(), attributes.copts)
    prefix = attributes._prefix[platform_common.TemplateVariableInfo].variables["WEFT_PREFIX"]
    ctx.actions.run_shell(
        outputs = [output],
        command = _PRECOMPILE,
        arguments = [" ".join(attributes.includes)] + compiler + flags +
                    ["-isystem", prefix + "/include", "-o", output.path],
        mnemonic = "PrecompileHeader",
    )

def _precompiled_header_impl(ctx):
    output = ctx.actions.declare_file(ctx.label.name + ".pch")
    precompile(ctx, ctx.attr, [find_cpp_toolchain(ctx).compiler_executable], output)
    context = cc_common.create_compilation_context(headers = depset([output]))
    return [DefaultInfo(files = depset([output])), CcInfo(compilation_context = context)]

precompiled_header = rule(
    implementation = _precompiled_header_impl,
    attrs = {
        "copts": attr.string_list(),
        "includes": attr.string_list(doc = "Headers of the standard library or the locked environment."),
        "_cc_toolchain": attr.label(default = "@bazel_tools//tools/cpp:current_cc_toolchain"),
        "_prefix": attr.label(default = "//third_party/conda:prefix"),
    },
    fragments = ["cpp"],
    toolchains = use_cpp_toolchain(),
)
