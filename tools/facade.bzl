"""The public face of a package."""

def facade(name, hdrs, deps):
    """Offers other projects `hdrs`, which are some of the headers of the private `deps`."""
    native.cc_library(
        name = name,
        hdrs = hdrs,
        deps = deps,
        tags = ["facade"],
        visibility = ["//visibility:public"],
    )
