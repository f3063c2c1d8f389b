"""`rayvive convert`."""

from __future__ import annotations

from typing import Any

import click

from rayvive.cli.hints import load_options
from rayvive.errors import printable


@click.command("convert")
@click.argument("path")
@click.option("-o", "--output", metavar="FOLDER", required=True, help="A new folder, or an earlier result.")
@load_options
def command(path: str, output: str, hints: dict[str, Any]) -> None:
    """Store an agent as ONNX and JSON, which the base install opens with no hints.

    \b
    Example:
      rayvive convert agents/ray085_ppo_multiagent/agent -o converted
    """
    from rayvive.loading import load

    agent = load(path, **hints)
    agent.save(output)
    click.echo(printable(f"Wrote {output}, with the policies: {', '.join(agent.acting_policy_ids)}"))
