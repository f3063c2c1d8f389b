#!/usr/bin/env bash
# Runs an image's Python with no network. An image of the other architecture runs under a static QEMU that is
# called by name, so nothing on the host changes.
# usage: run.sh [DOCKER_RUN_OPTION...] IMAGE -- PYTHON_ARGUMENT...
set -euo pipefail

options=()
while [ $# -gt 1 ] && [ "$2" != -- ]; do
    options+=("$1")
    shift
done
if [ $# -lt 2 ]; then
    sed -n '4s/^# //p' "$0" >&2
    exit 2
fi
image=$1
shift 2

arch=$(docker image inspect --format '{{.Architecture}}' "$image" 2>/dev/null) || {
    echo "error: there is no image $image. Build it: make images" >&2
    exit 3
}
docker=(docker run --rm --pull=never --network none --platform "linux/$arch" ${options[@]+"${options[@]}"})
# Docker Desktop has an emulator of its own.
if [ "$arch" = "$(docker version --format '{{.Server.Arch}}')" ] || [ "$(uname -s)" != Linux ]; then
    exec "${docker[@]}" --entrypoint python3 "$image" "$@"
fi

"$(dirname "$0")/install-tools.sh" qemu >&2
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
mkdir -p "$scratch/qemu/proc"
if [ "$arch" = arm64 ]; then
    cp "$(command -v qemu-aarch64-static)" "$scratch/qemu/qemu"
    # With its default CPU, QEMU 7.2 makes NumPy's matmul report floating-point errors that are none.
    cpu=cortex-a72
    # QEMU 7.2 shows the host's /proc/cpuinfo, on which onnxruntime crashes. It looks under -L first.
    for ((i = 0; i < $(getconf _NPROCESSORS_CONF); i++)); do
        printf '%s\t: %s\n' processor "$i" Features 'fp asimd aes pmull sha1 sha2 crc32 cpuid' \
            'CPU implementer' 0x41 'CPU architecture' 8 'CPU variant' 0x0 'CPU part' 0xd08 'CPU revision' 3
        echo
    done >"$scratch/qemu/proc/cpuinfo"
else
    cp "$(command -v qemu-x86_64-static)" "$scratch/qemu/qemu"
    cpu=max
fi
chmod -R a+rX "$scratch/qemu"
"${docker[@]}" --volume "$scratch/qemu:/qemu:ro" --entrypoint /qemu/qemu "$image" \
    -cpu "$cpu" -L /qemu /opt/rayvive/bin/python3 "$@"
