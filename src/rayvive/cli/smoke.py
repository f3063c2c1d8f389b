"""`rayvive smoke`."""

from __future__ import annotations

import platform
import sys
from pathlib import Path
from typing import Any

import click

from rayvive._version import __version__
from rayvive.cli.hints import load_options
from rayvive.errors import CheckFailed, RayviveError, printable


@click.command("smoke")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True, type=click.Path(path_type=Path))
@load_options
def command(folders: tuple[Path, ...], hints: dict[str, Any]) -> None:
    """Replay recorded cases, and compare with what the old Ray computed.

    A case is a folder with case.json, agent/ and expected/. If it has a models.py, that file is run.

    \b
    Example:
      rayvive smoke agents
    """
    from rayvive.cases import find_cases

    cases = find_cases(folders)
    machine = f"{platform.system()} {platform.machine()}"
    click.echo(f"rayvive {__version__}, Python {platform.python_version()}, {machine}")
    statuses = [_check(folder, hints) for folder in cases]
    click.echo(f"{statuses.count(0)} of {len(cases)} cases pass")
    # An agent that acts differently outranks one that does not load.
    sys.exit(min((status for status in statuses if status), default=0))


def _check(folder: Path, hints: dict[str, Any]) -> int:
    from rayvive.cases import load_case_agent, read_case, replay_case

    name = printable(folder.resolve().name)
    try:
        case = read_case(folder)
        comparisons = replay_case(case, load_case_agent(case, **hints))
        for policy_id, comparison in comparisons.items():
            if not comparison.matches:
                largest = f"largest error {comparison.largest_error:.2g}"
                raise CheckFailed(f"policy {policy_id!r}, {comparison.first_difference}; {largest}")
    except RayviveError as error:
        click.echo(f"FAIL  {name}: {error}")
        return error.exit_status
    click.echo(f"ok    {name}: largest error {max(c.largest_error for c in comparisons.values()):.1e}")
    return 0
