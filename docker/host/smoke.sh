#!/usr/bin/env bash
# Replays recorded cases inside an image, from read-only mounts and with no network.
# usage: smoke.sh IMAGE FOLDER...
set -euo pipefail

if [ $# -lt 2 ]; then
    sed -n '3s/^# //p' "$0" >&2
    exit 2
fi
image=$1
shift

options=() cases=()
for folder in "$@"; do
    [ -d "$folder" ] || {
        echo "error: $folder: no such folder." >&2
        exit 2
    }
    inside=/cases/${#cases[@]}/$(basename "$folder")
    options+=(--volume "$(cd "$folder" && pwd):$inside:ro")
    cases+=("$inside")
done
# As the caller, who can read the cases whatever their modes. For root, the image's own user is the better test.
[ "$(id -u)" = 0 ] || options+=(--user "$(id -u):$(id -g)")
"$(dirname "$0")/run.sh" "${options[@]}" "$image" -- -m rayvive smoke "${cases[@]}"
