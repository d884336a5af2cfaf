# Downloads models, so `./bazelw test //...` leaves it out.
sh_binary(
    name = "published",
    srcs = ["published.sh"],
    args = ["$(rootpath //trainer:weft)"],
    data = ["//trainer:weft"],
    tags = ["manual"],
)
