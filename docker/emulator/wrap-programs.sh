#!/bin/sh
# Replaces each program with a script that runs it under QEMU. Runs in the host's static BusyBox.
# With no binfmt handler on the host, this is how one emulated program can start another, as Ray's do.
set -eu
if [ ! -d /qemu/bin ]; then # an image built from an emulated one has it already
    /qemu/busybox mkdir /qemu/bin
    /qemu/busybox --install -s /qemu/bin
fi
PATH=/qemu/bin

find / -xdev -path /qemu -prune -o -type f -perm -100 ! -name '*.so' ! -name '*.so.*' ! -name '*.h' \
    ! -name '*.emulated' -print >/qemu/programs
while read -r program; do
    [ "$(head -c 4 "$program" | tail -c 3)" = ELF ] || continue
    # It stays in its folder, from which it may look for its libraries.
    mv "$program" "$program.emulated"
    # shellcheck disable=SC2016
    printf '#!/qemu/busybox sh\nexec /qemu/qemu -cpu %s -0 "$0" "%s" "$@"\n' \
        "$(cat /qemu/cpu)" "$program.emulated" >"$program"
    chmod 755 "$program"
done </qemu/programs
