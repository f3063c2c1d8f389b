#!/usr/bin/env bash
# Runs an image's Python with no network. An image of the other architecture runs as emulate.sh makes it.
# usage: run.sh [DOCKER_RUN_OPTION...] IMAGE -- PYTHON_ARGUMENT...
set -euo pipefail

options=()
while [ $# -gt 1 ] && [ "$2" != -- ]; do
    options+=("$1")
    shift
done
if [ $# -lt 2 ]; then
    sed -n '3s/^# //p' "$0" >&2
    exit 2
fi
image=$("$(dirname "$0")/emulate.sh" "$1")
arch=$(docker image inspect --format '{{.Architecture}}' "$image")

if [[ $image != "$1" && $arch = arm64 ]]; then
    # QEMU 7.2 shows the host's /proc/cpuinfo, on which onnxruntime crashes.
    cpuinfo=$(mktemp)
    trap 'rm "$cpuinfo"' EXIT
    for ((i = 0; i < $(getconf _NPROCESSORS_CONF); i++)); do
        printf '%s\t: %s\n' processor "$i" Features 'fp asimd aes pmull sha1 sha2 crc32 atomics cpuid' \
            'CPU implementer' 0x41 'CPU architecture' 8 'CPU variant' 0x4 'CPU part' 0xd0c 'CPU revision' 1
        echo
    done >"$cpuinfo"
    chmod a+r "$cpuinfo"
    options+=(--volume "$cpuinfo:/proc/cpuinfo:ro")
fi
# As the first process, QEMU would hang instead of ending when its guest crashes.
docker run --rm --init --pull=never --network none --platform "linux/$arch" ${options[@]+"${options[@]}"} \
    --entrypoint python3 "$image" "${@:3}"
