# `bazel build //:all` makes what build_ray.sh hands to Ray's own Bazel build:
# bazel-bin/distdir for --distdir, and bazel-bin/overrides/NAME for --override_repository.
load("//:recipe/pins.bzl", "PINS")
load("//:recipe/rules.bzl", "distdir", "repository_override")

distdir(
    name = "distdir",
    archives = ["@%s//file" % name for name in PINS["distdir"]],
)

[
    repository_override(
        name = "overrides/" + name,
        archive = "@%s//file" % name,
        drop_entries = override["drop_entries"],
        edited_file = override["edited_file"],
        expect = override["expect"],
    )
    for name, override in PINS["overrides"].items()
]
