"""`rayvive stack` and `rayvive dockerize`."""

from __future__ import annotations

import functools
import json
import re
import shlex
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from rayvive.cli.hints import load_options_except
from rayvive.errors import import_extra, printable

if TYPE_CHECKING:
    from rayvive.real_ray.projects.plan import Options, ProjectPlan

Command = Callable[..., None]

_WIDEST_COLUMN = 36
_STACK_OPTIONS = [
    click.option("--release", metavar="VERSION", help="The release of Ray, such as 0.8.5."),
    click.option(
        "--framework",
        "frameworks",
        type=click.Choice(["tf", "torch"]),
        multiple=True,
        help="What to install; give it twice for both.  [default: the project's, or tf]",
    ),
    click.option("--tensorflow", metavar="VERSION", help="Install this TensorFlow, such as 1.15."),
    click.option("--torch", metavar="VERSION", help="Install this torch, such as 1.8."),
    click.option(
        "--core",
        type=click.Choice(["original", "portable"]),
        help="The release's own core, or a later one with arm64 wheels.  [default: original, where it runs]",
    ),
]
_PROJECT_OPTIONS = [
    click.option(
        "--requirements",
        "requirement_files",
        metavar="FILE",
        multiple=True,
        help="Read this file in place of the project's own declarations.",
    ),
    click.option(
        "--with",
        "with_packages",
        metavar="REQUIREMENT",
        multiple=True,
        help="Add a package, or replace the project's requirement: NAME, NAME==VERSION, a URL or a folder.",
    ),
    click.option(
        "--without", metavar="NAME,...", multiple=True, help="Go without these packages or modules."
    ),
    click.option(
        "--patch",
        "patches",
        metavar="DIFF|FOLDER",
        multiple=True,
        help="Apply the project's changes to RLlib: a diff, or a folder of files that replace RLlib's.",
    ),
    click.option(
        "--date",
        "day",
        type=click.DateTime(["%Y-%m-%d"]),
        metavar="YYYY-MM-DD",
        help="Take unpinned packages as of this day.  [default: that of the newest pin]",
    ),
    click.option("--dry-run", is_flag=True, help="Show the plan, and make nothing."),
    click.option("--json", "as_json", is_flag=True, help="Print the result as JSON."),
]


def _shared_options(command: Command) -> Command:
    for option in reversed([*_STACK_OPTIONS, *_PROJECT_OPTIONS]):
        command = option(command)
    return command


def _progress(line: str) -> None:
    click.echo(printable(line), err=True)


@click.command("stack")
@click.argument("folder", metavar="DIR")
@click.option("--project", metavar="PATH", help="Install this project and its packages, for its own release.")
@_shared_options
@click.option("--metal", is_flag=True, help="Add Apple's GPU plugin, if it computes what the CPU does.")
@click.option("--python", metavar="PYTHON", help="A version or an interpreter, in place of the default one.")
def stack_command(
    folder: str, project: str | None, python: str | None, dry_run: bool, as_json: bool, **flags: Any
) -> None:
    """Make an environment with the real old Ray in DIR, without Docker.

    DIR must be new or empty. Python and the packages are downloaded, which takes 1 to 3 GB.

    \b
    Examples:
      rayvive stack old-ray --project ~/my_project
      rayvive stack old-ray --release 0.8.5
      old-ray/bin/python train.py
    """
    from rayvive.doctor import require_metal_in_stack
    from rayvive.real_ray.stacks import make_stack, plan_stack

    program = None if python is None or re.fullmatch(r"\d+\.\d+", python) else python
    flags = _typed(**flags, python=None if program else python)
    check = require_metal_in_stack if flags["metal"] else None
    interpreter, plan = None, None
    if project is not None:
        options = _project_options(flags)
        from rayvive.real_ray.projects.install import make_project_stack, plan_project_stack

        if dry_run:
            plan = plan_project_stack(project, options, _progress)
        else:
            make = functools.partial(make_project_stack, python=program, check=check, progress=_progress)
            interpreter, plan = make(folder, project, options)
        stack, result = plan.locks[0].stack, plan.to_json()
    else:
        _require_release_alone(flags)
        frameworks = {*flags["frameworks"], *flags["versions"]} or {"tf"}
        choices = {name: flags[name] for name in ("versions", "python", "metal")}
        stack = plan_stack(flags["release"], frameworks, flags["core"], **choices)
        result = {name: getattr(stack, name) for name in ("release", "core", "frameworks", "python")}
        if not dry_run:
            interpreter = make_stack(folder, stack, python=program, check=check, progress=_progress)

    if as_json:
        click.echo(json.dumps({**result, "interpreter": interpreter and str(interpreter)}, indent=2))
        return
    if plan:
        _show_plan(plan)
    if interpreter:
        click.echo(f"Made {stack}. Run a script with: {shlex.quote(str(interpreter))} SCRIPT")
    else:
        click.echo(f"Would make {stack}, with Python {stack.python}.")


@click.command("dockerize")
@click.argument("path")
@click.option(
    "-o", "--output", metavar="DIR", required=True, help="The folder for the Dockerfile and its locks."
)
@_shared_options
@click.option("--python", metavar="VERSION", help="The image's Python, in place of the default one.")
@click.option(
    "--agent",
    "agents",
    metavar="PATH",
    multiple=True,
    help="An agent for `smoke` to check, with the hints below.  [default: all in the project]",
)
@click.option(
    "--keep", metavar="FILE", multiple=True, help="Put a file in the image that seems to hold a secret."
)
@load_options_except("release", "script")
def dockerize_command(
    path: str,
    output: str,
    keep: tuple[str, ...],
    dry_run: bool,
    as_json: bool,
    hints: dict[str, Any],
    **flags: Any,
) -> None:
    """Write a Dockerfile that runs the project at PATH on the real old Ray, for amd64 and arm64.

    If DIR lies inside the project, the image is built from the project itself. Otherwise DIR gets a copy of
    it. The target `smoke` checks that the project's agents act in the image as they do in rayvive.

    \b
    Example:
      rayvive dockerize . -o docker
      docker build --platform linux/arm64 --file docker/Dockerfile .
    """
    options = _project_options(_typed(**flags))
    from rayvive.real_ray.projects.docker import plan_image, write_docker_folder

    image = plan_image(path, output, options, hints, keep, _progress)
    if not dry_run:
        write_docker_folder(image, _progress)
    if as_json:
        click.echo(json.dumps(image.to_json(), indent=2))
        return
    _show_plan(image.plan)
    lines = [
        f"Left out of the image: {image.plan.project.relative(file)} ({why}; see --keep)"
        for file, why in image.private.items()
    ]
    lines += [f"Cannot check {agent}: {why}" for agent, why in image.unchecked.items()]
    checked = [agent for agent in image.agents if agent["path"] not in image.unchecked]
    lines.append(f"`smoke` checks {len(checked)} of {len(checked) + len(image.unchecked)} agents.")
    lines.append(f"Would write {output}." if dry_run else f"Build it with: {image.build_command(Path.cwd())}")
    click.echo(printable("\n".join(lines), keep="\n"))


def _typed(tensorflow: str | None, torch: str | None, day: datetime | None, **flags: Any) -> dict[str, Any]:
    """Return the flags under the names and types of `Options`."""
    versions = {name: version for name, version in (("tf", tensorflow), ("torch", torch)) if version}
    return {**flags, "versions": versions, "day": day and day.date()}


def _project_options(flags: Mapping[str, Any]) -> Options:
    import_extra("rayvive.real_ray.projects.plan", "stacks", "Reading a project")
    from rayvive.real_ray.projects.plan import Options

    return Options(**flags)


def _require_release_alone(flags: Mapping[str, Any]) -> None:
    if any(flags[name] for name in ("requirement_files", "with_packages", "without", "patches", "day")):
        raise click.UsageError("--requirements, --with, --without, --patch and --date need --project.")
    if flags["release"] is None:
        raise click.UsageError("Give --project PATH, or --release VERSION.")


def _show_plan(plan: ProjectPlan) -> None:
    """Print one table for all machines. Packages that are left out for the same reason share a row."""
    machines = [lock.stack.machine for lock in plan.locks]
    rows: dict[tuple[str, str, str], list[str]] = {}
    for lock in plan.locks:
        left_out: dict[str, list[str]] = {}
        for change in lock.changes:
            if change.installed is None:
                left_out.setdefault(change.reason, []).append(change.package)
            else:
                row = (change.declared or f"({change.package})", change.installed, change.reason)
                rows.setdefault(row, []).append(lock.stack.machine)
        for reason, names in left_out.items():
            row = (", ".join(names), "left out", reason)
            if len(row[0]) > _WIDEST_COLUMN:
                row = (f"{len(names)} packages", "left out", f"{reason}: {row[0]}")
            rows.setdefault(row, []).append(lock.stack.machine)

    click.echo(printable(f"Ray {plan.locks[0].stack.release}, from {plan.release_source}."))
    table = [("Declared", "Installed", "Why")] if rows else []
    for (declared, installed, why), where in rows.items():
        table.append(
            (declared, installed, why if where == machines or where[0] in why else f"{why} ({where[0]})")
        )
    widths = [min(_WIDEST_COLUMN, max((len(row[column]) for row in table), default=0)) for column in (0, 1)]
    lines = [
        f"  {declared:{widths[0]}}  {installed:{widths[1]}}  {why}" for declared, installed, why in table
    ]
    compiled = sorted({name for lock in plan.locks for name in lock.needs_compiler})
    lines += [f"Built from source, which may need a compiler: {', '.join(compiled)}."] * bool(compiled)
    for line in (*lines, *plan.notes):
        click.echo(printable(line))
