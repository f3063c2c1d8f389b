#!/usr/bin/env bash
# Prints the name of an image that runs IMAGE's programs on this machine: IMAGE itself where Docker can run it, or
# else IMAGE-emulated, made here with a static QEMU inside. Nothing on the host changes.
# usage: emulate.sh IMAGE
set -euo pipefail

if [ $# != 1 ]; then
    sed -n '4s/^# //p' "$0" >&2
    exit 2
fi
image=$1
here=$(dirname "$0")
arch=$(docker image inspect --format '{{.Architecture}}' "$image" 2>/dev/null) || {
    echo "error: there is no image $image. docs/building.md lists the make targets that build one." >&2
    exit 3
}
# Docker Desktop has an emulator of its own.
if [ "$arch" = "$(docker version --format '{{.Server.Arch}}')" ] || [ "$(uname -s)" != Linux ]; then
    echo "$image"
    exit
fi

"$here/install-tools.sh" buildx qemu busybox >&2
context=$(mktemp -d)
trap 'rm -rf "$context"' EXIT
cp "$(command -v busybox)" "$here/../emulator/wrap-programs.sh" "$context"
if [ "$arch" = arm64 ]; then
    cp "$(command -v qemu-aarch64-static)" "$context/qemu"
    # Graviton2's. With QEMU 7.2's default, NumPy's matmul reports floating-point errors that are none, and
    # an ARMv8.0 lacks instructions that torch 2.10 uses.
    echo neoverse-n1 >"$context/cpu"
else
    cp "$(command -v qemu-x86_64-static)" "$context/qemu"
    echo max >"$context/cpu"
fi
chmod -R a+rX "$context"
user=$(docker image inspect --format '{{or .Config.User "0:0"}}' "$image")
docker buildx build --quiet --load --network none --platform "linux/$arch" --tag "$image-emulated" \
    --build-arg "IMAGE=$image" --build-arg "IMAGE_USER=$user" --file "$here/../emulator/Dockerfile" "$context" >/dev/null
echo "$image-emulated"
