#!/usr/bin/env bash
# Installs those of the named host tools that are missing.
# usage: install-tools.sh [buildx] [mmdebstrap] [qemu] [busybox]
set -euo pipefail

missing() {
    echo "error: $1" >&2
    exit 3
}

debian_package() {
    if ! command -v apt-get >/dev/null || [ "$(id -u)" != 0 ]; then
        missing "$1 is not installed. On Debian or Ubuntu: sudo apt-get install $1. $2"
    fi
    apt-get update -qq || true # one unreachable source need not stop the install
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$1"
}

install_buildx() {
    command -v docker >/dev/null || missing "Docker is not installed. Install Docker Engine 20.10 or later."
    docker version >/dev/null 2>&1 || missing "The Docker engine does not answer. Start it; 'docker version' says more."
    docker buildx version >/dev/null 2>&1 && return
    command -v micromamba >/dev/null ||
        missing "Docker has no buildx plug-in. Install docker-buildx-plugin, or micromamba so that it is fetched for you."
    local plugins=${DOCKER_CONFIG:-$HOME/.docker}/cli-plugins scratch
    scratch=$(mktemp -d)
    micromamba create --yes --quiet --prefix "$scratch/env" --channel conda-forge docker-buildx
    mkdir -p "$plugins"
    install -m 755 "$scratch/env/bin/docker-buildx" "$plugins/docker-buildx"
    rm -rf "$scratch"
}

for tool in "$@"; do
    case $tool in
    buildx) install_buildx ;;
    mmdebstrap)
        hint="Or take the base from a registry: make images BASE=python:3.11-slim-bookworm"
        command -v mmdebstrap >/dev/null || debian_package mmdebstrap "$hint"
        # Ubuntu has only its own keys.
        [ -e /usr/share/keyrings/debian-archive-keyring.gpg ] || debian_package debian-archive-keyring "$hint"
        ;;
    qemu)
        command -v qemu-aarch64-static >/dev/null || command -v qemu-x86_64-static >/dev/null ||
            debian_package qemu-user-static "It runs the image of the other architecture."
        ;;
    busybox)
        { command -v busybox && ! ldd "$(command -v busybox)"; } >/dev/null 2>&1 ||
            debian_package busybox-static "It starts QEMU inside the image of the other architecture."
        ;;
    *)
        echo "usage: $0 [buildx] [mmdebstrap] [qemu] [busybox]" >&2
        exit 2
        ;;
    esac
done
