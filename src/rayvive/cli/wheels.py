"""`rayvive build`, `rayvive audit` and `rayvive publish`."""

from __future__ import annotations

import hashlib
import json
import platform
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rayvive.errors import CheckFailed, MissingDependency, RayviveError, import_extra, printable
from rayvive.outputs import user_path

if TYPE_CHECKING:
    from rayvive.real_ray.wheels.audit import Report
    from rayvive.real_ray.wheels.build import Request

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
POSITIVE = click.IntRange(min=1)
REBUILT, REBUILT_PYTHONS = "0.8.5", ("3.7", "3.8")
PORTABLE_OPTIONS = ("core", "releases", "arch", "system", "pythons", "output", "dry_run")


@click.command()
@click.option(
    "--core",
    type=click.Choice(["original", "portable"]),
    default="original",
    show_default=True,
    help="Compile the release's own core, or put its RLlib and Tune on a later one.",
)
@click.option("--release", "releases", metavar="VERSION", multiple=True, default=[REBUILT], show_default=True)
@click.option("--arch", metavar="amd64|arm64", default=platform.machine, help="Default: this machine's.")
@click.option("--system", type=click.Choice(["linux", "macos"]), default="linux", show_default=True)
@click.option(
    "--python",
    "pythons",
    metavar="VERSION",
    multiple=True,
    help="Default: 3.7 and 3.8; if portable, a stack's.",
)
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
@click.option("--dry-run", is_flag=True, help="Only print the Docker commands, or the wheels' names.")
def build_command(
    core: str,
    releases: tuple[str, ...],
    system: str,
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
    """Make wheels of an old Ray for a machine that it was never published for.

    A portable wheel takes seconds, on any host and with no Docker. The original core, of Ray 0.8.5 only, is
    compiled in Docker: that needs a machine of that architecture, 4 GB of memory and 10 GB of disk. Every
    option after --output, save --dry-run, is for that rebuild.

    \b
    Example:
      rayvive build --core portable --release 1.4 --arch arm64 --python 3.8
      rayvive build --check
      rayvive build --arch arm64 --python 3.7
    """
    if core == "portable":
        _build_portable(releases, system, arch, pythons, user_path(output), dry_run)
        return
    if (releases, system) != ((REBUILT,), "linux") or not set(pythons) <= set(REBUILT_PYTHONS):
        raise click.UsageError(
            f"The original core is rebuilt for Ray {REBUILT}, Linux and Python "
            f"{' or '.join(REBUILT_PYTHONS)}. For anything else, add --core portable."
        )
    from rayvive.real_ray.wheels.build import Request, build, parse_architecture, printed_commands
    from rayvive.real_ray.wheels.context import LocalInputs, parse_override

    request = Request(
        arch=parse_architecture(arch),
        pythons=tuple(dict.fromkeys(pythons or REBUILT_PYTHONS)),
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
        _show_table(build(request, _show_progress))


def _build_portable(
    releases: tuple[str, ...], system: str, arch: str, pythons: tuple[str, ...], output: Path, dry_run: bool
) -> None:
    from rayvive.real_ray.stacks import plan_stack
    from rayvive.real_ray.stacks.portable import deliver_wheels
    from rayvive.real_ray.wheels.build import parse_architecture

    context = click.get_current_context()
    for option in context.command.params:
        is_given = context.get_parameter_source(str(option.name)) is click.core.ParameterSource.COMMANDLINE
        if is_given and option.name not in PORTABLE_OPTIONS:
            raise click.UsageError(
                f"{option.opts[-1]} is for the rebuild of the original core. Leave it out."
            )
    machine = f"{system}-{'aarch64' if parse_architecture(arch) == 'arm64' else 'x86_64'}"
    plans = [
        plan_stack(release, core="portable", python=python, machine=machine)
        for release in releases
        for python in pythons or [None]
    ]
    if dry_run:
        click.echo("\n".join(plan.portable.filename for plan in plans if plan.portable))
    else:
        _show_table(deliver_wheels(plans, output, _show_progress))


def _show_progress(line: str) -> None:
    click.echo(printable(line), err=True)


def _show_downloads(request: Request) -> None:
    from rayvive.real_ray.wheels.downloads import NO_ANSWER, check_downloads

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
    for file in files:
        content = file.read_bytes()
        click.echo(printable(f"{len(content):>12,} bytes  {hashlib.sha256(content).hexdigest()}  {file}"))


SHOWN_PER_RULE = 12


@click.command()
@click.argument("wheels", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print each report as one line of JSON.")
def audit_command(wheels: tuple[Path, ...], as_json: bool) -> None:
    """Judge a portable wheel of Ray, or one of Ray 0.8.5, without running it.

    Checks its files, their machine, glibc level, libraries, symbols, execute bits and page alignment, and
    RECORD. A folder stands for the wheels in it. Exits with 1 on an error; warnings pass.

    \b
    Example:
      rayvive audit dist
    """
    import_extra("rayvive.real_ray.wheels.audit", "build", "Auditing a wheel")
    from rayvive.real_ray.wheels.audit import audit
    from rayvive.real_ray.wheels.wheel_file import find_wheels, read_wheel

    failed = []
    for path in find_wheels(wheels):
        report = audit(read_wheel(path))
        if as_json:
            click.echo(json.dumps(report.to_json()))
        else:
            _show(report)
        if report.errors:
            failed.append(report.wheel)
    if failed:
        raise CheckFailed(f"{', '.join(failed)} failed the audit. Do not install it; build it again.")


def _show(report: Report) -> None:
    click.echo(printable(f"{'FAILED' if report.errors else 'passed'}  {report.wheel}"))
    glibc = f", glibc {report.glibc}" if report.glibc else ""
    scope = "" if report.is_ray else "; not Ray, so only the general checks"
    click.echo(f"  native files: {report.native_files}{glibc}{scope}")
    ordered = sorted(report.findings, key=lambda finding: (finding.level, finding.rule))
    for (level, rule), group in groupby(ordered, key=lambda finding: (finding.level, finding.rule)):
        messages = [finding.message for finding in group]
        if len(messages) > SHOWN_PER_RULE:
            messages[SHOWN_PER_RULE:] = [f"and {len(messages) - SHOWN_PER_RULE} more; --json lists all"]
        for message in messages:
            click.echo(printable(f"  {level} [{rule}] {message}"))


NEW_FOLDER = click.Path(file_okay=False)


@click.command()
@click.argument("wheels", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--folder", type=NEW_FOLDER, help="Write a static index here, or add to one.")
@click.option("--index-url", metavar="URL", help="Upload to this index with twine.")
@click.option("--simple-url", metavar="URL", help="Where pip reads that index. Default: its URL + /simple.")
@click.option(
    "--records", type=NEW_FOLDER, help="Where an upload's records go. Default: beside the first wheel."
)
@click.option("--label", help="The local version label of Ray's wheels. Default: the one they have.")
@click.option(
    "--license",
    "license_files",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    multiple=True,
    help="A licence or notice file to add to Ray's wheels.",
)
def publish_command(
    wheels: tuple[Path, ...],
    folder: str | None,
    index_url: str | None,
    simple_url: str | None,
    records: str | None,
    label: str | None,
    license_files: tuple[Path, ...],
) -> None:
    """Audit wheels, and publish them with their sums, SBOM, provenance and licences.

    There is no default index. An upload logs in with TWINE_USERNAME and TWINE_PASSWORD. A file that is there
    already is skipped, and a different one of the same name is refused.

    \b
    Example:
      rayvive publish dist --folder site
    """
    if (folder is None) == (not index_url):
        raise RayviveError("Say where to publish: either --folder FOLDER or --index-url URL.")
    if folder and (simple_url or records):
        raise RayviveError("--simple-url and --records go with --index-url. A folder holds its own records.")
    for module in ("rayvive.real_ray.wheels.publish", "twine", "wheel"):
        import_extra(module, "build", "Publishing")
    from rayvive.real_ray.wheels.index import RemoteIndex
    from rayvive.real_ray.wheels.publish import prepared, publish_to_folder, publish_to_index

    index = RemoteIndex(index_url, simple_url) if index_url else None
    beside = wheels[0] if wheels[0].is_dir() else wheels[0].parent
    home = user_path(next(place for place in (folder, records, beside) if place is not None))
    with prepared(wheels, label, license_files) as releases:
        outcomes = publish_to_index(releases, index, home) if index else publish_to_folder(releases, home)
    for outcome in outcomes:
        state = "already there" if outcome.was_there else "published"
        click.echo(printable(f"{state:13}  {outcome.sha256}  {outcome.wheel}"))
    click.echo(printable(f"Sums, SBOMs, provenance and licences are in {home}"))
