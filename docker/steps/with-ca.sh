#!/bin/sh
# Runs a command so that it trusts the CA bundle given as `docker build --secret id=ca,src=FILE`, if any.
set -eu

bundle=/run/secrets/ca
if [ -s "$bundle" ]; then
    export SSL_CERT_FILE="$bundle" PIP_CERT="$bundle" REQUESTS_CA_BUNDLE="$bundle"
    export CURL_CA_BUNDLE="$bundle" GIT_SSL_CAINFO="$bundle"
fi
exec "$@"
