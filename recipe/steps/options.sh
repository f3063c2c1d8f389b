# shellcheck shell=bash
# The command line of build_ray.sh, and the folders that it works in.

usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$root/build_ray.sh"
}

# usage: existing -f|-d OPTION PATH      prints the absolute path
existing() {
    test "$1" "$3" || fail 2 "$2: $3 is not a $([ "$1" = -d ] && echo folder || echo file)."
    readlink -f -- "$3"
}

positive() {
    [[ $2 =~ ^[1-9][0-9]{0,5}$ ]] || fail 2 "$1 takes a whole number above zero, not '$2'."
    echo "$2"
}

read_local_inputs() {
    local folder=$root/recipe/local override
    [ ! -d "$folder/source" ] || source_folder=$folder/source
    [ ! -d "$folder/distdir" ] || distdirs+=("$folder/distdir")
    [ ! -f "$folder/bazelrc" ] || user_rcs+=("$folder/bazelrc")
    [ ! -f "$folder/bazelisk" ] || bazelisk_file=$folder/bazelisk
    [ ! -f "$folder/bazel" ] || bazel_file=$folder/bazel
    [ ! -f "$folder/pins.bzl" ] || pins=$folder/pins.bzl
    for override in "$folder"/overrides/*/; do
        overrides[$(basename "$override")]=${override%/}
    done
}

set_option() {
    case $1 in
    --python) pythons+=("$2") ;;
    --arch) arch=$2 ;;
    --output) output=$2 ;;
    --jobs) jobs=$(positive "$@") ;;
    --heap) heap_mb=$(positive "$@") ;;
    --source) source_folder=$(existing -d "$@") ;;
    --distdir) distdirs+=("$(existing -d "$@")") ;;
    --override)
        [[ $2 =~ ^([[:alnum:]_][[:alnum:]_.-]*)=(.+)$ ]] || fail 2 "--override takes NAME=FOLDER, not '$2'."
        overrides[${2%%=*}]=$(existing -d "$1" "${2#*=}")
        ;;
    --bazel-flag)
        [[ $2 == -* && $2 != *$'\n'* ]] || fail 2 "--bazel-flag takes one flag, such as --copt=-O1."
        user_flags+=("$2")
        ;;
    --bazelrc) user_rcs+=("$(existing -f "$@")") ;;
    --bazel) bazel_file=$(existing -f "$@") ;;
    --bazelisk) bazelisk_file=$(existing -f "$@") ;;
    --pins) pins=$(existing -f "$@") ;;
    --work) work=$2 ;;
    --cache) cache=$2 ;;
    *) fail 2 "There is no option $1. See build_ray.sh --help." ;;
    esac
}

parse_options() {
    local home=${XDG_CACHE_HOME:-$HOME/.cache}/rayvive
    declare -gA overrides=()
    pythons=() distdirs=() user_flags=() user_rcs=()
    arch=$(uname -m) output=dist work=$home/work cache=$home/cache pins=$root/recipe/pins.bzl
    only_step="" jobs="" heap_mb="" source_folder="" bazel_file="" bazelisk_file="" any_commit="" allow_emulation=""
    read_local_inputs
    [ -z "${BAZELISK:-}" ] || bazelisk_file=$(existing -f BAZELISK "$BAZELISK")

    while [ $# -gt 0 ]; do
        case $1 in
        -h | --help) usage && exit ;;
        --any-commit) any_commit=yes ;;
        --allow-emulation) allow_emulation=yes ;;
        toolchain | sources | wheel)
            [ -z "$only_step" ] || fail 2 "Name one step, or none for all three."
            only_step=$1
            ;;
        --*=*) set_option "${1%%=*}" "${1#*=}" ;;
        --*)
            [ $# -gt 1 ] || fail 2 "$1 is not an option, or lacks its value. See build_ray.sh --help."
            set_option "$1" "$2"
            shift
            ;;
        *) fail 2 "There is no step '$1'. The steps are toolchain, sources and wheel." ;;
        esac
        shift
    done

    case $arch in
    amd64 | x86_64) arch=amd64 machine=x86_64 ;;
    arm64 | aarch64) arch=arm64 machine=aarch64 ;;
    *) fail 2 "The recipe does not know the architecture '$arch'. Choose amd64 or arm64." ;;
    esac
    [ ${#pythons[@]} -gt 0 ] || pythons=(python3)
    output=$(readlink -m -- "$output") work=$(readlink -m -- "$work") cache=$(readlink -m -- "$cache")
}

claim_folders() {
    local folder given
    for folder in "$work" "$cache"; do
        [[ $folder =~ ^[[:alnum:]/_.+-]+$ ]] ||
            fail 2 "Bazel 3 and Ray's scripts cannot work in '$folder'. Give --work and --cache plain paths."
    done
    for given in "$output" "$cache" "$source_folder" "${distdirs[@]}" "${overrides[@]}"; do
        [[ $given/ != "$work"/* ]] || fail 2 "$given lies inside the scratch space $work. Give another --work."
    done
    [[ -z $source_folder || $work/ != "$source_folder"/* ]] ||
        fail 2 "The scratch space $work lies inside the source tree. Give another --work."
    # Folders inside it are emptied without asking.
    [[ -e $work/.rayvive-work || ! -d $work || -z $(ls -A "$work") ]] ||
        fail 2 "$work holds files that build_ray.sh did not put there. Give --work an empty folder."
    mkdir -p "$work" "$cache/logs" || fail 2 "Cannot write to $work and $cache. Give another --work and --cache."
    exec 9>>"$work/.rayvive-work"
    flock --nonblock 9 || fail 2 "Another build is running in $work. Wait for it, or give another --work."
}
