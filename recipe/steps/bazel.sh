# shellcheck shell=bash
# Running Bazel. Ray's build.sh can pass it no flags, so they all go through a launcher and an rc file.

KILLED_FOR_MEMORY=75

write_bazel_launcher() {
    local version sha256="" base_url
    if [ -n "$bazel_file" ]; then
        version=$work/bin/given-bazel
    else
        version=$(pin bazel version)
        sha256=$(pin bazel sha256 "$(host_arch)")
    fi
    base_url=$(pin bazel base_url)
    cat >"$work/bin/bazel" <<END
#!/usr/bin/env bash
export USE_BAZEL_VERSION=${version@Q} BAZELISK_VERIFY_SHA256=${sha256@Q} BAZELISK_BASE_URL=${base_url@Q}
export BAZELISK_HOME=$cache/bazelisk BAZELISK_SKIP_WRAPPER=1
[ "\$1" != --version ] || exec $work/bin/bazelisk --version
exec $work/bin/bazelisk --nohome_rc --bazelrc=$work/bazelrc "\$@"
END
    chmod +x "$work/bin/bazel"
}

# usage: rc_lines COMMAND OPTION...
rc_lines() {
    local option
    for option in "${@:2}"; do
        option=${option//\\/\\\\}
        printf '%s "%s"\n' "$1" "${option//\"/\\\"}"
    done
}

user_rc() {
    local file
    for file in "${user_rcs[@]}"; do
        cat "$file"
        echo
    done
    rc_lines build "${user_flags[@]}"
}

# Writes the rc file: what every run needs, the given `bazel build` flags, and last the user's, which win.
configure_bazel() {
    local folder name
    {
        rc_lines startup "--output_user_root=$work/bazel" "--host_jvm_args=-Xmx${heap_mb}m"
        if helper trust_store "$work/cacerts" changeit; then
            rc_lines startup "--host_jvm_args=-Djavax.net.ssl.trustStore"{"=$work/cacerts",Password=changeit,Type=JKS}
        fi
        rc_lines build --color=no --curses=no --show_progress_rate_limit=20 --verbose_failures
        rc_lines build "--repository_cache=$cache/repositories"
        rc_lines build "--jobs=$jobs" "--local_cpu_resources=$jobs" "--local_ram_resources=$memory_mb" "$@"
        for folder in "${distdirs[@]}"; do
            rc_lines build "--distdir=$folder"
        done
        for name in "${!overrides[@]}"; do
            is_clone "$name" || rc_lines build "--override_repository=$name=$work/given/$name"
        done
        user_rc
    } >"$work/bazelrc"
}

is_clone() {
    local clones
    pin_list clones clones
    [[ " ${clones[*]} " == *" $1 "* ]]
}

# Returns 0, or the status that diagnose.py gives and its words in $diagnosis.
run_bazel() {
    local kills status=0
    kills=$(helper machine kills)
    [ ! -f WORKSPACE ] || bazel_workspace=$PWD
    "$work/bin/bazel" "$@" 2>&1 | without_credentials | tee "$work/bazel.log" || status=$?
    [ "$status" != 0 ] || return 0
    diagnosis=$(helper diagnose "$work/bazel.log" "$status" "$kills" "$(helper machine kills)")
}

run_bazel_or_fail() {
    local status=0
    run_bazel "$@" || status=$?
    [ "$status" != "$KILLED_FOR_MEMORY" ] || fail 3 "$diagnosis" "Give the machine or container more, 8 GB if you can."
    [ "$status" = 0 ] || fail "$status" "$diagnosis"
}

stop_bazel() {
    [ -z "${bazel_workspace:-}" ] || (cd "$bazel_workspace" && "$work/bin/bazel" shutdown) >/dev/null 2>&1 || true
    bazel_workspace=""
}

# Downloads and compiled objects are kept between builds, but never the output base: with one kept, Bazel would
# find the target's marker up to date, and write nothing into the fresh tree.
forget_output_base() {
    stop_bazel
    fresh_folder "$work/bazel"
}
