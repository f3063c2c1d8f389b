#!/usr/bin/env bash
# Lays out under OUT the files that are the same for every architecture.
# usage: system-files.sh OUT ENVIRONMENT
set -euo pipefail

out=$1
mkdir -p "$out/etc/profile.d" "$out/home"
cat /etc/passwd - >"$out/etc/passwd" <<<'rayvive:x:1000:1000::/home/rayvive:/bin/bash'
cat /etc/group - >"$out/etc/group" <<<'rayvive:x:1000:'
# Open to any `docker run --user`, which is how output comes to belong to the caller.
install -d -m 1777 "$out/home/rayvive" "$out/data"
# Debian's login shells reset PATH, and Ray's cluster launcher uses them.
echo "export PATH=\"$2/bin:\$PATH\"" >"$out/etc/profile.d/rayvive.sh"

# The official images ship the standard library without byte code, so every start would compile it.
# Files checked by hash are ignored where the target's source differs.
library=$(python3 -c 'import sysconfig; print(sysconfig.get_path("stdlib"))')
find "$library" -name __pycache__ -prune -exec rm -r {} +
python3 -B -m compileall -q -f -j 0 --invalidation-mode checked-hash \
    -x '/(config-.*|distutils|ensurepip|idlelib|lib2to3|pydoc_data|site-packages|tests?|tkinter|turtle.*)\b' "$library"
find "$library" -name '*.pyc' -exec cp --parents --target-directory "$out" {} +
