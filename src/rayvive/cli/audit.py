"""`rayvive audit`"""

from __future__ import annotations

import json
from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

import click

from rayvive.errors import CheckFailed, import_extra, printable

if TYPE_CHECKING:
    from rayvive.wheels.audit import Report

SHOWN_PER_RULE = 12


@click.command()
@click.argument("wheels", metavar="WHEEL...", nargs=-1, required=True, type=click.Path(path_type=Path))
@click.option("--json", "as_json", is_flag=True, help="Print each report as one line of JSON.")
def command(wheels: tuple[Path, ...], as_json: bool) -> None:
    """Judge a Ray 0.8.5 wheel without running it.

    Checks its files, their machine, glibc level, libraries, symbols, execute bits and page alignment, and
    RECORD. A folder stands for the wheels in it. Exits with 1 on an error; warnings pass.

    \b
    Example:
      rayvive audit dist
    """
    import_extra("rayvive.wheels.audit", "build", "Auditing a wheel")
    from rayvive.wheels.audit import audit
    from rayvive.wheels.wheel_file import find_wheels, read_wheel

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
