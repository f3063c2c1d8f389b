#!/usr/bin/env bash
# Builds Ray's wheel from its pinned source. Runs on Linux, inside the Docker stages or by itself.
#
# usage: build_ray.sh [OPTION...] [toolchain | sources | wheel]
#
# With no step named, all three run. Later steps expect the earlier ones to have run in the same --work.
#
#   --python PROGRAM         build for this Python, 3.7 or 3.8; may be repeated (default: python3)
#   --arch amd64|arm64       (default: this machine's)
#   --output FOLDER          where the wheels go (default: dist)
#   --jobs N                 compile jobs to start with (default: what memory and CPUs allow)
#   --heap MB                Bazel's Java heap (default: a quarter of the memory)
#   --source FOLDER          a source tree to copy, instead of fetching the pinned one
#   --any-commit             accept a source that is not at the pinned commit
#   --distdir FOLDER         archives that Bazel takes before it downloads; may be repeated
#   --override NAME=FOLDER   use a folder as that repository; may be repeated
#   --bazel-flag FLAG        a further flag for `bazel build`; may be repeated
#   --bazelrc FILE           further Bazel options, startup options among them
#   --bazel FILE             a Bazel binary for bazelisk to launch, instead of the pinned release
#   --bazelisk FILE          the pinned bazelisk release, so that it is not downloaded (default: $BAZELISK)
#   --pins FILE              a changed copy of recipe/pins.bzl
#   --allow-emulation        try although this machine is emulated
#   --work FOLDER            scratch space (default: ~/.cache/rayvive/work)
#   --cache FOLDER           downloads, compiled objects and logs (default: ~/.cache/rayvive/cache)
#
# What lies in recipe/local/ counts as given too; its README lists the names.
#
# Exit status: 0 success, 1 the build failed, 2 bad input, 3 something is missing on this machine.
#
# Example:
#   ./build_ray.sh --python python3.7 --python python3.8 --output dist
set -euo pipefail
shopt -s inherit_errexit nullglob 2>/dev/null || {
    echo "error: build_ray.sh needs Linux and bash 4.4 or later. Elsewhere, build in Docker: rayvive build" >&2
    exit 3
}

root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
# shellcheck source=recipe/steps/common.sh
. "$root/recipe/steps/common.sh"
# shellcheck source=recipe/steps/options.sh
. "$root/recipe/steps/options.sh"
# shellcheck source=recipe/steps/bazel.sh
. "$root/recipe/steps/bazel.sh"
# shellcheck source=recipe/steps/toolchain.sh
. "$root/recipe/steps/toolchain.sh"
# shellcheck source=recipe/steps/sources.sh
. "$root/recipe/steps/sources.sh"
# shellcheck source=recipe/steps/wheel.sh
. "$root/recipe/steps/wheel.sh"

main() {
    trap stop_bazel EXIT
    check_output
    check_machine

    if wanted toolchain; then
        check_compiler
        install_bazelisk
    fi

    if wanted sources; then
        get_source
        check_tree
        get_clones
        get_published_wheel
        assemble_inputs
    fi

    if wanted wheel; then
        [ -d "$work/inputs" ] || fail 2 "$work holds no sources. Run the steps toolchain and sources first."
        fresh_folder "$work/wheels"
        for python in "${pythons[@]}"; do
            prepare_python "$python"
            prepare_tree
            analyse
            compile
            package
        done
        deliver
    fi
}

parse_options "$@"
claim_folders
log=$cache/logs/$(date -u +%Y%m%dT%H%M%SZ)-$$.log

# Not `main || ...`, which would switch strict mode off inside it.
set +e
(
    set -e
    main
) 2>&1 9>&- | without_credentials | tee "$log"
status=${PIPESTATUS[0]}
[ "$status" = 0 ] || echo "The full log is $log"
exit "$status"
