# shellcheck shell=bash
# Small tools that every step of build_ray.sh uses.

EARLIEST_ZIP_EPOCH=315532800

# `rayvive build` looks for lines that begin with "==> " and "error: ".
step() {
    echo "==> $*"
}

# usage: fail STATUS LINE...
fail() {
    printf 'error: %s\n' "$2" >&2
    [ $# -le 2 ] || printf '%s\n' "${@:3}" >&2
    exit "$1"
}

# usage: helper NAME ARGUMENT...
helper() {
    "${pythons[0]}" -B "$root/recipe/old_stack/$1.py" "${@:2}"
}

pin() {
    helper pins "$pins" "$@"
}

# Reads a pinned list into an array. usage: pin_list ARRAY KEY...
pin_list() {
    local lines
    lines=$(pin "${@:2}")
    mapfile -t "$1" < <(printf '%s' "$lines")
}

wanted() {
    [[ $only_step == "" || $only_step == "$1" ]]
}

sha256_of() {
    sha256sum <"$1" | cut -d ' ' -f 1
}

# usage: check_hash FILE SHA256 REMEDY
check_hash() {
    local actual
    actual=$(sha256_of "$1")
    [ "$actual" = "$2" ] || fail 2 "$1 has the hash $actual, but $2 is pinned." "$3"
}

fresh_folder() {
    # Bazel leaves folders that cannot be written to.
    [ ! -e "$1" ] || chmod -R u+w "$1"
    rm -rf "$1"
    mkdir -p "$1"
}

without_credentials() {
    sed -u -E -e 's#://[^/[:space:]]+@#://***@#g' -e 's#(_header[= ][^=]+=).*#\1***#'
}
