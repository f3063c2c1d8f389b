"""The stand-in's external repositories."""

load("@bazel_tools//tools/build_defs/repo:http.bzl", "http_archive")

def _python_headers_impl(ctx):
    found = ctx.execute([ctx.os.environ["PYTHON3_BIN_PATH"], "-c", "import sysconfig; print(sysconfig.get_path('include'))"])
    ctx.symlink(found.stdout.strip(), "include")
    ctx.file("BUILD", """cc_library(
        name = "python", hdrs = glob(["include/**/*.h"]), includes = ["include"], visibility = ["//visibility:public"])""")

_python_headers = repository_rule(implementation = _python_headers_impl, environ = ["PYTHON3_BIN_PATH"])

def declare_repositories():
    _python_headers(name = "python")
    http_archive(
        name = "com_github_nelhage_rules_boost",
        patch_cmds = ["sed -i /BOOST_FALLTHROUGH/d BUILD.boost"],
        sha256 = "@RULES_BOOST_SHA256@",
        strip_prefix = "rules_boost",
        urls = ["@SERVER@/rules_boost.tar.gz"],
    )
    http_archive(
        name = "boost",
        build_file = "@com_github_nelhage_rules_boost//:BUILD.boost",
        sha256 = "@BOOST_SHA256@",
        strip_prefix = "boost",
        urls = ["@SERVER@/gone/boost.tar.gz"],
    )
