"""`rayvive build`"""

from __future__ import annotations

import platform
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rayvive.errors import CheckFailed, MissingDependency, printable
from rayvive.outputs import user_path

if TYPE_CHECKING:
    from rayvive.wheels.build import Request

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
PYTHONS = ("3.7", "3.8")


@click.command()
@click.option("--arch", metavar="amd64|arm64", default=platform.machine, help="Default: this machine's.")
@click.option("--python", "pythons", type=click.Choice(PYTHONS), multiple=True, help="Default: both.")
@click.option("-o", "--output", type=click.Path(), default="dist", show_default=True)
@click.option("-j", "--jobs", type=POSITIVE, help="Jobs to start with. Default: what memory and CPUs allow.")
@click.option("--heap", type=POSITIVE, metavar="MB", help="Bazel's Java heap. Default: from the memory.")
@click.option("--source", type=FOLDER, help="A source tree to use instead of fetching the pinned one.")
@click.option("--any-commit", is_flag=True, help="Accept a source that is not at the pinned commit.")
@click.option("--distdir", "distdirs", type=FOLDER, multiple=True, help="Archives to use, not download.")
@click.option("--override", "overrides", metavar="NAME=FOLDER", multiple=True, help="Replace a repository.")
@click.option("--bazel-flag", "bazel_flags", metavar="FLAG", multiple=True, help="A flag for `bazel build`.")
@click.option("--bazelrc", type=FILE, help="Further Bazel options, startup options among them.")
@click.option("--bazel", type=FILE, help="A Linux Bazel binary to use instead of the pinned release.")
@click.option("--bazelisk", type=FILE, envvar="BAZELISK", help="The pinned bazelisk, already downloaded.")
@click.option("--pins", type=FILE, help="A changed copy of recipe/pins.bzl.")
@click.option("--build-arg", "build_args", metavar="NAME=VALUE", multiple=True, help="Passed to Docker.")
@click.option(
    "--network", type=click.Choice(["default", "host"]), help="host reaches a proxy on this machine."
)
@click.option("--allow-emulation", is_flag=True, help="Try although Docker's machine is of the other kind.")
@click.option("--check", is_flag=True, help="Only try the pinned downloads, and say which are gone.")
@click.option("--dry-run", is_flag=True, help="Only print the Docker commands.")
def command(
    arch: str,
    pythons: tuple[str, ...],
    output: str,
    jobs: int | None,
    heap: int | None,
    any_commit: bool,
    overrides: tuple[str, ...],
    build_args: tuple[str, ...],
    network: str | None,
    allow_emulation: bool,
    check: bool,
    dry_run: bool,
    **inputs: Any,
) -> None:
    """Rebuild Ray 0.8.5 from source in Docker, then audit and smoke-test the wheels.

    Needs a native machine of that architecture, 4 GB of memory and 10 GB of disk.

    \b
    Example:
      rayvive build --check
      rayvive build --arch arm64 --python 3.7
    """
    from rayvive.wheels.build import Request, build, parse_architecture, printed_commands
    from rayvive.wheels.context import LocalInputs, parse_override

    request = Request(
        arch=parse_architecture(arch),
        pythons=tuple(dict.fromkeys(pythons or PYTHONS)),
        output=user_path(output),
        jobs=jobs,
        heap_mb=heap,
        any_commit=any_commit,
        allow_emulation=allow_emulation,
        network=network,
        build_args=build_args,
        inputs=LocalInputs(overrides=[parse_override(text) for text in overrides], **inputs),
    )
    if check and dry_run:
        raise click.UsageError("Pass --check or --dry-run, not both.")
    if check:
        _show_downloads(request)
    elif dry_run:
        click.echo("\n".join(printed_commands(request)))
    else:
        _show_table(build(request, lambda line: click.echo(printable(line), err=True)))


def _show_downloads(request: Request) -> None:
    from rayvive.wheels.downloads import NO_ANSWER, check_downloads

    outcomes = []
    for outcome in check_downloads(request.arch, request.inputs):
        outcomes.append(outcome)
        lines = [f"{'ok  ' if outcome.served_by else 'GONE'}  {outcome.download.name}"]
        lines += [f"{source}: {fault}" for source, fault in outcome.faults.items()]
        if outcome.faults:
            lines.append(f"{outcome.served_by} has it." if outcome.served_by else outcome.download.remedy)
        click.echo("\n        ".join(map(printable, lines)))
    gone = [outcome for outcome in outcomes if not outcome.served_by]
    if not gone:
        click.echo(f"All {len(outcomes)} pinned downloads for {request.arch} can be had.")
    elif len(gone) > len(outcomes) / 2 and all(
        fault.startswith(NO_ANSWER) for outcome in gone for fault in outcome.faults.values()
    ):
        raise MissingDependency(
            "Most servers did not answer. Check the network, the proxy and SSL_CERT_FILE."
        )
    else:
        raise CheckFailed(
            f"{len(gone)} of {len(outcomes)} pinned downloads cannot be had. Give the copies named above."
        )


def _show_table(files: list[Path]) -> None:
    import hashlib

    for file in files:
        content = file.read_bytes()
        click.echo(printable(f"{len(content):>12,} bytes  {hashlib.sha256(content).hexdigest()}  {file}"))
