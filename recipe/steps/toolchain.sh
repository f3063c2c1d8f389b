# shellcheck shell=bash
# The step "toolchain": all that can be learnt about this machine before anything large is fetched.

check_python() {
    local version supported
    version=$("$1" -c 'import sys; print("%d.%d" % sys.version_info[:2])' 2>/dev/null) ||
        fail 3 "Cannot run the Python '$1'. Name Python 3.7 or 3.8 with --python."
    [[ $version =~ ^3\.([7-9]|[0-9]{2})$ ]] || fail 3 "$1 is Python $version. Name Python 3.7 or 3.8 with --python."
    pin_list supported wheel pythons
    [[ " ${supported[*]} " == *" $version "* ]] ||
        fail 3 "$1 is Python $version, but this Ray builds for: ${supported[*]}. Name one with --python."
    "$1" -c 'import ensurepip, os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
        fail 3 "$1 lacks its headers or venv. Install its -dev and -venv packages."
}

# Runs before every step: in Docker a later one may meet another machine than the cached ones did.
check_machine() {
    local python plan planned_jobs planned_heap least free
    for python in "${pythons[@]}"; do
        check_python "$python"
    done
    if [ -z "$allow_emulation" ] && helper machine emulated; then
        fail 3 "This $(uname -m) machine is emulated, and Bazel 3 needs a native one." \
            "Build on a real $arch machine (for arm64: Apple silicon, Graviton, GitHub's ubuntu-24.04-arm)," \
            "or try your luck with --allow-emulation."
    fi

    plan=$(helper machine plan "$pins")
    read -r memory_mb planned_jobs planned_heap <<<"$plan"
    jobs=${jobs:-$planned_jobs} heap_mb=${heap_mb:-$planned_heap}
    least=$(pin machine least_memory_mb)
    [ "$memory_mb" -ge "$least" ] ||
        fail 3 "This machine or container has $memory_mb MB of memory, and the build needs $least MB." \
            "Raise the limit, to 8 GB if you can (Docker Desktop: Settings, Resources)."

    least=$(pin machine least_disk_mb)
    free=$(df -Pm "$work" | awk 'NR == 2 { print $4 }')
    [ "$free" -ge "$least" ] ||
        fail 3 "$work has $free MB of disk free, and the build needs $least MB." \
            "Free some space (in Docker: docker builder prune), or give another --work."
    export CC=${CC:-gcc}
}

check_compiler() {
    local programs program version newest
    step "Checking the toolchain"
    pin_list programs machine programs
    for program in "$CC" g++ "${programs[@]}"; do
        command -v "$program" >/dev/null || fail 3 "$program is not installed. Install it, or use: rayvive build"
    done
    [[ $("$CC" -dumpmachine) == "$machine"-* ]] ||
        fail 3 "$CC compiles for $("$CC" -dumpmachine), not for $arch. Build on a native $arch machine."
    version=$("$CC" -dumpversion)
    newest=$(pin machine newest_gcc)
    [ "${version%%.*}" -le "$newest" ] ||
        fail 3 "$CC is version $version, and this Ray needs GCC $newest or older." \
            "Put such a gcc and g++ first on PATH, or build in Docker: rayvive build"
}

install_bazelisk() {
    local version url sha256 file=$bazelisk_file
    version=$(pin bazelisk version)
    sha256=$(pin bazelisk sha256 "$(host_arch)")
    step "Installing bazelisk $version"
    if [ -z "$file" ]; then
        file=$cache/bazelisk-$sha256
        if [ ! -f "$file" ] || [ "$(sha256_of "$file")" != "$sha256" ]; then
            url=$(pin bazelisk url)
            url=${url//'{version}'/$version}
            url=${url//'{arch}'/$(host_arch)}
            curl --fail --silent --show-error --location --retry 3 --output "$file" "$url" ||
                fail 3 "Cannot download bazelisk from $url" "Fetch it yourself and give --bazelisk FILE."
        fi
    fi
    check_hash "$file" "$sha256" "Give --bazelisk the file bazelisk-linux-$(host_arch) of release $version."
    fresh_folder "$work/bin"
    install -m 755 "$file" "$work/bin/bazelisk"
    [ -z "$bazel_file" ] || install -m 755 "$bazel_file" "$work/bin/given-bazel"
    write_bazel_launcher
    # Redis stamps its server with these two, so that no two builds would have one hash.
    fix_answer uname -n rayvive
    fix_answer date +%s "$EARLIEST_ZIP_EPOCH"

    configure_bazel
    # Outside a workspace: this is the earliest that a bad download or an emulator shows.
    cd "$work/bin" || exit
    run_bazel_or_fail --version
}

# Puts a program first on the build's PATH that differs from the real one for one argument.
# usage: fix_answer PROGRAM ARGUMENT ANSWER
fix_answer() {
    cat >"$work/bin/$1" <<END
#!/bin/sh
if [ "\$*" = "$2" ]; then echo "$3"; else exec $(command -v "$1") "\$@"; fi
END
    chmod +x "$work/bin/$1"
}

host_arch() {
    if [ "$(uname -m)" = aarch64 ]; then echo arm64; else echo amd64; fi
}
