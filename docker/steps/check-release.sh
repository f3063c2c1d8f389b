#!/bin/sh
# Refuses a $RAY_RELEASE for which the image has no original core.
set -eu

if [ "$RAY_RELEASE" != 0.8.5 ]; then
    echo "error: The rebuilt and the published Ray are 0.8.5. For $RAY_RELEASE, set LEGACY_RAY=portable." >&2
    exit 2
fi
