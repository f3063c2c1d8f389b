#!/usr/bin/env bash
# Unpacks Debian packages for $ARCH into OUT, with the dependencies that the image mounted at BASE lacks.
# None of their programs is run.
# usage: unpack-debs.sh BASE OUT PACKAGE...
set -euo pipefail

base=$1 out=$2
shift 2
mkdir -p /tmp/debs/partial "$out/usr"
cp "$base/var/lib/dpkg/status" /tmp/status || touch /tmp/status
apt=(apt-get -qq -o "APT::Architecture=$ARCH" -o "APT::Architectures=$ARCH"
    -o Dir::State::status=/tmp/status -o Dir::Cache::archives=/tmp/debs)
"${apt[@]}" update
"${apt[@]}" install --yes --download-only --no-install-recommends "$@"
for deb in /tmp/debs/*.deb; do
    dpkg-deb --extract "$deb" "$out"
done

cd "$out"
rm -rf usr/share/{doc,locale,man}
# In the image these are links into /usr, which a copied folder must not replace.
for folder in bin lib lib64 sbin; do
    if [ -d "$folder" ]; then
        cp -a "$folder" usr/
        rm -r "$folder"
    fi
done
