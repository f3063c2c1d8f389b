"""`rayvive doctor`."""

from __future__ import annotations

import json
import sys
from dataclasses import asdict

import click

from rayvive._version import __version__
from rayvive.errors import CheckFailed


@click.command("doctor")
@click.option("--json", "as_json", is_flag=True, help="Print the findings as JSON.")
def doctor_command(as_json: bool) -> None:
    """Say what this machine can do, and how to get the rest.

    Missing parts are no failure. The exit status is 1 only if Metal is installed and differs from the CPU.

    \b
    Example:
      rayvive doctor
    """
    from rayvive.doctor import examine, this_machine

    machine = this_machine()
    findings = examine(machine)
    python, platform = ".".join(map(str, machine.python)), f"{machine.system} {machine.architecture}"
    if as_json:
        report = {"rayvive": __version__, "python": python, "platform": platform}
        click.echo(json.dumps({**report, "findings": [asdict(each) for each in findings]}, indent=2))
    else:
        click.echo(f"rayvive {__version__}, Python {python}, {platform}")
        for finding in findings:
            click.echo(f"{finding.state:<12} {finding.ability}: {finding.detail}")
            if finding.remedy:
                click.echo(f"{'':<12} {finding.remedy}")
    if any(finding.state == "faulty" for finding in findings):
        sys.exit(CheckFailed.exit_status)
