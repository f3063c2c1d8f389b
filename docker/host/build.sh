#!/usr/bin/env bash
# `docker buildx build ARGUMENT...`, with RUN steps that reach packages the way this machine does:
# through its network, its proxy, and the CA bundle that SSL_CERT_FILE names.
set -euo pipefail

options=(--network host)
if [ -f "${SSL_CERT_FILE:-}" ]; then
    options+=(--secret "id=ca,src=$SSL_CERT_FILE")
fi
for name in http_proxy https_proxy no_proxy HTTP_PROXY HTTPS_PROXY NO_PROXY; do
    # By name only: a proxy's address can hold a password.
    [ -z "${!name:-}" ] || options+=(--build-arg "$name")
done
exec docker buildx build "${options[@]}" "$@"
