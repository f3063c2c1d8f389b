# shellcheck shell=bash
# The step "sources": the verified tree in $work/source, and beside it all that is known to be hard to fetch.

export GIT_TERMINAL_PROMPT=0

get_source() {
    local pinned commit origin
    pinned=$(pin source commit)
    rm -rf "$work/inputs" # its presence says that this step finished
    fresh_folder "$work/source"
    if [ -n "$source_folder" ]; then copy_source; else fetch_source; fi
    if [ "$commit" = unknown ]; then
        echo "note: $source_folder is not a git checkout, so only its contents are checked, not its commit."
    elif [ "$commit" != "$pinned" ] && [ -z "$any_commit" ]; then
        fail 2 "The source is at commit $commit, but $pinned is pinned." \
            "Give --source a checkout of that commit, or accept this one with --any-commit."
    fi
    echo "$commit $origin" >"$work/source-commit"
}

copy_source() {
    step "Copying the source from $source_folder"
    tar -C "$source_folder" --exclude=./.git -cf - . | tar -C "$work/source" --no-same-owner -xf -
    chmod -R u+w "$work/source"
    origin=local
    commit=$(git --git-dir "$source_folder/.git" rev-parse --verify --quiet HEAD 2>/dev/null) || commit=unknown
}

fetch_source() {
    local url tag repository=$cache/git/source
    url=$(pin source url)
    tag=$(pin source tag)
    step "Fetching $tag"
    git init --quiet --bare "$repository"
    origin=fetched commit=$pinned
    if ! git -C "$repository" cat-file -e "$pinned^{commit}" 2>/dev/null; then
        git -C "$repository" fetch --quiet --no-tags --depth 1 "$url" "+refs/tags/$tag:refs/tags/$tag" ||
            fail 2 "Cannot fetch $tag from $url" "Check the network, or clone it elsewhere and give --source FOLDER."
        commit=$(git -C "$repository" rev-parse "refs/tags/$tag^{commit}")
    fi
    GIT_INDEX_FILE=$work/source/.index git -c core.autocrlf=false --git-dir "$repository" --work-tree "$work/source" \
        read-tree --reset -u "$commit"
    rm "$work/source/.index"
}

check_tree() {
    local differences
    step "Checking the tree"
    differences=$(helper tree check "$pins" "$work/source")
    [ -z "$differences" ] ||
        fail 2 "The source is not the tree that the recipe expects: $differences." \
            "Check --source. If the tree is right, correct a copy of recipe/pins.bzl and give --pins FILE."
}

get_clones() {
    local names name commit urls url repository
    fresh_folder "$work/clones"
    pin_list names clones
    for name in "${names[@]}"; do
        step "Fetching $name"
        commit=$(pin clones "$name" commit)
        pin_list urls clones "$name" urls
        [ -z "${overrides[$name]:-}" ] || urls=("${overrides[$name]}")
        repository=$cache/git/$name
        git init --quiet --bare "$repository"
        for url in "${urls[@]}"; do
            has_commit "$repository" "$commit" ||
                git -C "$repository" fetch --quiet "$url" '+refs/heads/*:refs/heads/*' || continue
            has_commit "$repository" "$commit" || git -C "$repository" fetch --quiet "$url" "$commit" || true
        done
        has_commit "$repository" "$commit" ||
            fail 2 "Cannot get commit $commit of the repository $name from: ${urls[*]}" \
                "Find a clone that has it, and give --override $name=FOLDER."
        git -C "$repository" update-ref refs/heads/pinned "$commit"
        git -C "$repository" symbolic-ref HEAD refs/heads/pinned
        cp -R "$repository" "$work/clones/$name"
    done
}

has_commit() {
    git -C "$1" cat-file -e "$2^{commit}" 2>/dev/null
}

get_published_wheel() {
    local name requirement sha256 folder file=""
    name=$(pin published file)
    requirement=$(pin published requirement)
    sha256=$(pin published sha256 3.7)
    step "Fetching the dashboard's files"
    for folder in "$cache" "${distdirs[@]}"; do
        [ ! -f "$folder/$name" ] || file=$folder/$name
    done
    if [ -z "$file" ]; then
        fresh_folder "$work/download"
        "${pythons[0]}" -m pip download --quiet --disable-pip-version-check --no-cache-dir --no-deps \
            --only-binary :all: --platform manylinux1_x86_64 --python-version 3.7 --implementation cp --abi cp37m \
            --dest "$work/download" "$requirement" ||
            fail 2 "pip cannot download $name" "Get it elsewhere, put it in a folder, and give --distdir FOLDER."
        file=$work/download/$name
    fi
    check_hash "$file" "$sha256" "Remove it, or put the right file in a folder and give --distdir FOLDER."
    cp "$file" "$work/published.whl"
    [ "$file" != "$work/download/$name" ] || mv "$file" "$cache"
}

# Bazel wants a WORKSPACE file in an override, and the user's folder must not be changed to give it one.
copy_given_overrides() {
    local name
    fresh_folder "$work/given"
    for name in "${!overrides[@]}"; do
        ! is_clone "$name" || continue
        cp -R "${overrides[$name]}" "$work/given/$name"
        chmod -R u+w "$work/given/$name"
        touch "$work/given/$name/WORKSPACE"
    done
}

# Builds the top-level WORKSPACE and BUILD, in a copy that holds the chosen pins.
assemble_inputs() {
    local names name architectures targets=(//:distdir)
    step "Assembling the distdir and the overrides"
    [ -x "$work/bin/bazel" ] || fail 2 "$work holds no Bazel. Run the step toolchain first."
    copy_given_overrides
    pin_list names distdir
    for name in "${names[@]}"; do
        [ -z "${overrides[$name]:-}" ] ||
            fail 2 "An override would skip the BUILD file that Ray gives $name. Give its archive with --distdir."
    done
    pin_list names overrides
    for name in "${names[@]}"; do
        pin_list architectures overrides "$name" architectures
        # One that the user has replaced is not fetched: its address may be the reason.
        [[ -n ${overrides[$name]:-} || " ${architectures[*]} " != *" $arch "* ]] || targets+=("//:overrides/$name")
    done

    forget_output_base
    fresh_folder "$work/workspace"
    cd "$work/workspace" || exit
    mkdir recipe
    cp "$root/WORKSPACE" "$root/BUILD" .
    cp "$root/recipe/rules.bzl" recipe
    cp "$pins" recipe/pins.bzl
    configure_bazel
    run_bazel_or_fail build "${targets[@]}"

    fresh_folder "$work/assembled"
    cp -RL bazel-bin/distdir "$work/assembled"
    [ ! -d bazel-bin/overrides ] || cp -RL bazel-bin/overrides "$work/assembled"
    chmod -R u+w "$work/assembled"
    forget_output_base
    mv "$work/assembled" "$work/inputs"
}
