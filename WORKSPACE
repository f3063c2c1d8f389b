# The archives that Ray's own workspace can no longer get, or gets without aarch64. BUILD lays them out.
workspace(name = "rayvive")

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_file")
load("//:recipe/pins.bzl", "PINS")

[
    http_file(
        name = name,
        downloaded_file_path = archive["file"],
        sha256 = archive["sha256"],
        urls = archive["urls"],
    )
    for name, archive in PINS["distdir"].items() + PINS["overrides"].items()
]
