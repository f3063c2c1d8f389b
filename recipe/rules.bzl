"""The two rules of the top-level BUILD file. Unlike genrule they need no toolchain, so nothing else is fetched."""

def _distdir_impl(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run_shell(
        inputs = ctx.files.archives,
        outputs = [folder],
        arguments = [folder.path] + [archive.path for archive in ctx.files.archives],
        command = 'folder=$1; shift; mkdir -p "$folder"; for archive; do cp -L "$archive" "$folder" || exit; done',
        progress_message = "Assembling the distdir",
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]))]

distdir = rule(
    doc = "A folder of archives under their own file names.",
    implementation = _distdir_impl,
    attrs = {"archives": attr.label_list(allow_files = True)},
)

_UNPACK = """
set -eu
archive=$1 folder=$2 file=$2/$3 expect=$4 drop=$5
mkdir -p "$folder"
tar -xf "$archive" -C "$folder" --strip-components=1 --no-same-owner
touch "$folder/WORKSPACE"
for token in $expect; do
    grep -qF -e "$token" "$file" || { echo "override ${folder##*/}: $3 lacks $token" >&2; exit 1; }
done
for token in $drop; do
    sed -i -E "s/\\"$token\\",?//g" "$file"
done
"""

def _repository_override_impl(ctx):
    folder = ctx.actions.declare_directory(ctx.label.name)
    ctx.actions.run_shell(
        inputs = [ctx.file.archive],
        outputs = [folder],
        arguments = [
            ctx.file.archive.path,
            folder.path,
            ctx.attr.edited_file,
            " ".join(ctx.attr.expect),
            " ".join(ctx.attr.drop_entries),
        ],
        command = _UNPACK,
        progress_message = "Preparing " + ctx.label.name,
        use_default_shell_env = True,
    )
    return [DefaultInfo(files = depset([folder]))]

repository_override = rule(
    doc = "An archive, unpacked as a repository, with one of its files checked and edited by token.",
    implementation = _repository_override_impl,
    attrs = {
        "archive": attr.label(allow_single_file = True, mandatory = True),
        "drop_entries": attr.string_list(doc = "Strings to take out of the file's lists."),
        "edited_file": attr.string(mandatory = True),
        "expect": attr.string_list(doc = "Tokens that the file must hold."),
    },
)
