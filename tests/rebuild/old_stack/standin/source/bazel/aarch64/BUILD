# Debian's cross compiler. Bazel's detected toolchain would link with the host's linker.
load("@bazel_tools//tools/cpp:unix_cc_toolchain_config.bzl", "cc_toolchain_config")

platform(
    name = "platform",
    constraint_values = [
        "@platforms//cpu:aarch64",
        "@platforms//os:linux",
    ],
)

cc_toolchain_config(
    name = "config",
    abi_libc_version = "local",
    abi_version = "local",
    compile_flags = [
        "-fno-canonical-system-headers",
        "-no-canonical-prefixes",
    ],
    compiler = "gcc",
    cpu = "aarch64",
    cxx_builtin_include_directories = ["/usr"],
    host_system_name = "local",
    link_libs = ["-lstdc++"],
    target_libc = "local",
    target_system_name = "aarch64-linux-gnu",
    tool_paths = {
        tool: "/usr/bin/aarch64-linux-gnu-" + tool
        for tool in "ar cpp dwp gcc gcov ld llvm-cov nm objcopy objdump strip".split(" ")
    },
    toolchain_identifier = "aarch64",
)

filegroup(name = "nothing")

cc_toolchain(
    name = "gcc",
    all_files = ":nothing",
    compiler_files = ":nothing",
    dwp_files = ":nothing",
    linker_files = ":nothing",
    objcopy_files = ":nothing",
    strip_files = ":nothing",
    toolchain_config = ":config",
)

cc_toolchain_suite(
    name = "suite",
    toolchains = {"aarch64": ":gcc"},
)

toolchain(
    name = "toolchain",
    target_compatible_with = ["@platforms//cpu:aarch64"],
    toolchain = ":gcc",
    toolchain_type = "@bazel_tools//tools/cpp:toolchain_type",
)
