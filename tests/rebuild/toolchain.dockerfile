# The rehearsal's toolchain base: what python:3.7-buster has, with Debian's Bazel and its aarch64 compiler.
ARG BASE
FROM ${BASE}
# Java's packages link their manual pages, which slim images have no folder for.
RUN mkdir -p /usr/share/man/man1 \
    && apt-get update -qq \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        bazel-bootstrap curl g++ g++-aarch64-linux-gnu git make unzip >/dev/null \
    && apt-get clean
