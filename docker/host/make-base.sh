#!/usr/bin/env bash
# Makes a substitute for the official python:X.Y-slim images, with no registry: Debian 12 with Python and pip.
# usage: make-base.sh [--arch amd64|arm64] [--python X.Y] [--with PACKAGE,PACKAGE] TAG
#   --arch    For the other architecture, packages are only unpacked: that needs no emulator, and apt won't work.
#   --python  Take this Python from conda-forge instead of Debian's 3.11.
#   --with    Further Debian packages.
# An image that was made from the same arguments is left as it is.
set -euo pipefail

usage() {
    sed -n '3,6s/^# //p' "$0" >&2
    exit 2
}

native=$(docker version --format '{{.Server.Arch}}')
arch=$native python="" with=""
while [ $# -gt 2 ]; do
    case $1 in
    --arch) arch=$2 ;;
    --python) python=$2 ;;
    --with) with=,$2 ;;
    *) usage ;;
    esac
    shift 2
done
[[ $# = 1 && $1 != -* && $arch =~ ^(amd64|arm64)$ ]] || usage
tag=$1

recipe=$(cat "$0" - <<<"$arch $python $with" | cksum)
made_from=$(docker image inspect --format '{{index .Config.Labels "rayvive.base"}}' "$tag" 2>/dev/null || true)
[ "$made_from" != "$recipe" ] || exit 0

"$(dirname "$0")/install-tools.sh" buildx mmdebstrap
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch" # mmdebstrap's hooks run in a user namespace when it is not root
mkdir "$scratch/context"

packages=ca-certificates,libstdc++6,netbase$with
path=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin
options=(--dpkgopt='force-unsafe-io')

# shellcheck disable=SC2016 # mmdebstrap gives each hook the new root as $1
{
    # As in the official images. With dpkg's path-exclude, mmdebstrap would start a Python for each package.
    slim='cd "$1/usr" && rm -rf share/doc/* share/info/* share/locale/* share/man/*'
    slim+=' && find . -name __pycache__ -prune -exec rm -r {} +'
    if [ "$arch" = "$native" ]; then
        # Without the hook, Perl is installed just to merge /usr.
        options+=(--variant=apt --hook-dir=/usr/share/mmdebstrap/hooks/merged-usr --customize-hook="$slim")
    else
        options+=(--variant=extract --extract-hook="$slim")
        packages+=,base-files,bash,coreutils,dash
    fi
    if [ -z "$python" ]; then
        packages+=,python3,python3-pip,python3-venv,python-is-python3
    else
        command -v micromamba >/dev/null || {
            echo "error: Python $python comes from conda-forge, which needs micromamba. Install it." >&2
            exit 3
        }
        micromamba create --yes --quiet --always-copy --prefix "$scratch/python" --relocate-prefix /opt/python \
            --platform "$([ "$arch" = amd64 ] && echo linux-64 || echo linux-aarch64)" \
            --channel conda-forge "python=$python" pip
        rm -r "$scratch/python/conda-meta" # its history names the channel's address
        options+=(--extract-hook='mkdir -p "$1/opt"' --extract-hook="copy-in $(printf %q "$scratch/python") /opt")
        path=/opt/python/bin:$path
    fi
}

echo "making $tag" >&2
mmdebstrap --quiet --arch="$arch" --include="$packages" "${options[@]}" bookworm "$scratch/context/root.tar"

# `docker import` on engine 20.10 would label every image with the host's architecture.
cat >"$scratch/context/Dockerfile" <<END
FROM scratch
ADD root.tar /
ENV PATH=$path LANG=C.UTF-8
CMD ["python3"]
END
docker buildx build --quiet --load --platform "linux/$arch" --label "rayvive.base=$recipe" --tag "$tag" \
    "$scratch/context" >/dev/null
