# shellcheck shell=bash
# The step "wheel": for one Python, a fresh tree, Bazel's analysis and compile, and setup.py.

# The environment lies at one path for every Python: the tree makes PATH part of each action's cache key.
prepare_python() {
    local tools library
    step "Preparing $("$1" --version)"
    fresh_folder "$work/python"
    "$1" -m venv "$work/python"
    interpreter=$work/python/bin/python
    pin_list tools python tools
    pip install --no-compile "${tools[@]}" ||
        fail 3 "pip cannot install ${tools[*]}. Check the network and pip's index."

    # A Python 3.7 built with --enable-shared, as Docker's is, would link each extension to libpython,
    # which many machines lack. An empty archive of that name comes first on the linker's path.
    library=$("$interpreter" -c 'import sysconfig; print(sysconfig.get_config_var("LDVERSION"))')
    mkdir "$work/python/no-libpython"
    printf '!<arch>\n' >"$work/python/no-libpython/libpython$library.a"
}

pip() {
    "$interpreter" -m pip --quiet --disable-pip-version-check --no-cache-dir "$@"
}

# Runs a command that builds Python extensions. Debug information would hold pip's random folder names.
with_extension_settings() (
    export CFLAGS=-g0 LDSHARED="$CC -pthread -shared -L$work/python/no-libpython"
    export SOURCE_DATE_EPOCH=$EARLIEST_ZIP_EPOCH
    if [ "$machine" != "$(uname -m)" ]; then
        SETUPTOOLS_EXT_SUFFIX=$("$interpreter" -c 'import sysconfig; print(sysconfig.get_config_var("EXT_SUFFIX"))')
        export SETUPTOOLS_EXT_SUFFIX=${SETUPTOOLS_EXT_SUFFIX/$(uname -m)/$machine} _PYTHON_HOST_PLATFORM=linux-$machine
    fi
    "$@"
)

# usage: pip_from_source GROUP PIP_ARGUMENT...      compiles the pinned packages of a group
pip_from_source() {
    local names name version sha256
    pin_list names python "$1"
    for name in "${names[@]}"; do
        version=$(pin python "$1" "$name" version)
        sha256=$(pin python "$1" "$name" sha256)
        echo "$name==$version --hash=sha256:$sha256"
    done >"$work/requirements.txt"
    [ ${#names[@]} -gt 0 ] || return 0
    with_extension_settings pip "${@:2}" --no-deps --no-binary :all: --no-build-isolation --require-hashes \
        "${distdirs[@]/#/--find-links=}" --requirement "$work/requirements.txt" ||
        fail 1 "pip cannot fetch or compile ${names[*]}; it says why above." \
            "If a download failed, put the source archive in a folder and give --distdir FOLDER."
}

prepare_tree() {
    step "Applying the fixes to a fresh tree"
    name=$(pin wheel name)
    target=$(pin tree target)
    read -r commit origin <"$work/source-commit"
    forget_output_base
    fresh_folder "$work/tree"
    cp -a "$work/source/." "$work/tree"
    cd "$work/tree" || exit
    helper tree fix "$pins" "$work/tree" "$commit" "$work/clones" "$work/published.whl"
    copy_given_overrides

    step "Compiling the Python packages that go with it"
    pip_from_source vendored install --no-compile --target "python/$name/thirdparty_files"
    pip_from_source companions wheel --wheel-dir "$work/wheels"

    [[ $PATH == "$work/python/bin":* ]] || export PATH=$work/python/bin:$work/bin:$PATH
    export PYTHON_BIN_PATH=$interpreter PYTHON2_BIN_PATH=$interpreter PYTHON3_BIN_PATH=$interpreter
    export BAZEL_EXECUTABLE=$work/bin/bazel SKIP_THIRDPARTY_INSTALL=1
    unset RAY_INSTALL_JAVA RAY_USE_NEW_GCS
}

configure_for_tree() {
    local common particular folder replaced=() toolchain
    pin_list common bazel flags all
    pin_list particular bazel flags "$arch"
    for folder in "$work"/inputs/overrides/*; do
        replaced+=("--override_repository=${folder##*/}=$folder")
    done
    # Bazel's cache keys know nothing of the system's compiler.
    toolchain=$({ "$CC" -dumpmachine && "$CC" --version; } | sha256sum)
    configure_bazel "--disk_cache=$cache/objects-${toolchain:0:12}" "--distdir=$work/inputs/distdir" \
        "${common[@]}" "${particular[@]}" "${replaced[@]}"
}

analyse() {
    step "Analysing $target, which fetches its repositories"
    configure_for_tree
    run_bazel_or_fail build --nobuild "$target"
}

compile() {
    local status fewer files file
    while true; do
        step "Compiling with $jobs jobs ($memory_mb MB of memory, $heap_mb MB of heap)"
        status=0
        run_bazel build "$target" || status=$?
        [ "$status" = "$KILLED_FOR_MEMORY" ] || break
        fewer=$(helper machine fewer "$jobs")
        [ -n "$fewer" ] || fail 3 "The build was killed for lack of memory, even with one job." \
            "Give the machine or container more than $memory_mb MB. Finished work is cached."
        echo "note: killed for lack of memory with $jobs jobs; going on with $fewer."
        jobs=$fewer
        configure_for_tree
    done
    [ "$status" = 0 ] || fail "$status" "$diagnosis"

    pin_list files tree target_writes
    for file in "${files[@]}"; do
        [ -f "python/$name/$file" ] ||
            fail 1 "Bazel reported success, but $target did not write python/$name/$file." \
                "Remove any --output_base or remote cache from your Bazel options."
    done
}

package() {
    local built expected label external bazel_version
    step "Packing the wheel"
    # This calls build.sh, whose own `bazel build` finds nothing left to do.
    (cd python && with_extension_settings "$interpreter" setup.py --quiet bdist_wheel) ||
        fail 1 "setup.py failed after Bazel had succeeded; it says why above. The tree is $work/tree."
    expected=$name-$(pin wheel version)
    built=(python/dist/"$expected"-*.whl)
    [ ${#built[@]} = 1 ] || fail 2 "setup.py made $(ls python/dist), not $expected. Check --source and --pins."

    external=$(readlink -f bazel-out)/../../../external
    bazel_version=$("$work/bin/bazel" info release)
    label=$(pin wheel label)
    fresh_folder "$work/notes"
    helper notes --pins "$pins" --tree "$work/tree" --external "$external" --downloads "$cache/repositories" \
        --user-rc <(user_rc) --output "$work/notes" --arch "$arch" --commit "$commit" --origin "$origin" \
        --bazel "${bazel_version#release }" --compiler "$("$CC" --version | sed -n 1p)" --replaced "${!overrides[@]}"
    "$interpreter" -B "$root/recipe/old_stack/repack.py" "${built[0]}" "$label" "$work/wheels" "$work/notes"
    stop_bazel
}

# `rayvive build` knows its own output by this line too.
CONSTRAINTS_HEADING="# Written by rayvive's rebuild of Ray."

holds_earlier_output() {
    grep -qsFx "$CONSTRAINTS_HEADING" "$output/constraints.txt"
}

check_output() {
    [ ! -e "$output/constraints.txt" ] || holds_earlier_output ||
        fail 2 "$output/constraints.txt is not from this recipe, and would be replaced. Give another --output."
}

# Only now does anything reach the output folder, and each file by a rename.
deliver() {
    local constraints file staging
    step "Writing to $output"
    constraints=$(pin wheel constraints)
    cat - "$root/$constraints" <<<"$CONSTRAINTS_HEADING" >"$work/wheels/constraints.txt"
    for file in "$work"/wheels/*; do
        [ ! -e "$output/${file##*/}" ] || holds_earlier_output ||
            fail 2 "$output/${file##*/} is not from this recipe, so it stays. The wheels are in $work/wheels."
    done
    if ! { mkdir -p "$output" && staging=$(mktemp -d "$output/.rayvive-XXXXXX"); }; then
        fail 2 "Cannot write to $output. The wheels are in $work/wheels."
    fi
    if ! cp "$work"/wheels/* "$staging"; then
        rm -r "$staging"
        fail 3 "Cannot fill $output. The wheels are in $work/wheels."
    fi
    for file in "$staging"/*; do
        mv -f "$file" "$output"
        (cd "$output" && sha256sum "${file##*/}")
    done
    rmdir "$staging"
    forget_output_base
    fresh_folder "$work/tree"
}
