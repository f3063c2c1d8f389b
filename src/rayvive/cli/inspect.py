"""`rayvive inspect`."""

from __future__ import annotations

import json
from contextlib import suppress
from typing import Any

import click

from rayvive.cli.hints import load_options
from rayvive.errors import MissingInformation


@click.command("inspect")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@load_options
def inspect_command(path: str, as_json: bool, hints: dict[str, Any]) -> None:
    """Show what a saved agent is, what is missing to load it, and what to run next.

    It looks through the agent's repository for the training script, model files and configs, and runs none.

    \b
    Example:
      rayvive inspect agents/ray085_ppo_multiagent/agent
    """
    from rayvive.inspection import summarize
    from rayvive.loading import open_agent, require_acting_policy

    opened = open_agent(path, **hints)
    inspection = summarize(opened, path, hints)
    click.echo(json.dumps(inspection.to_dict(), indent=2) if as_json else inspection)
    with suppress(MissingInformation):  # to list what is missing is a success
        require_acting_policy(opened.agent)
