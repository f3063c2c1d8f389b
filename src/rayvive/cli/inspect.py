"""`rayvive inspect`."""

from __future__ import annotations

import json
from typing import Any

import click

from rayvive.cli.hints import load_options
from rayvive.errors import MissingInformation, printable


@click.command("inspect")
@click.argument("path")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON.")
@load_options
def inspect_command(path: str, as_json: bool, hints: dict[str, Any]) -> None:
    """Show what a saved agent is, and what is missing to load it.

    \b
    Example:
      rayvive inspect agents/ray085_ppo_multiagent/agent
    """
    from rayvive.inspection import report
    from rayvive.loading import open_agent, require_acting_policy

    opened = open_agent(path, **hints)
    facts = report(opened, path, hints)
    click.echo(json.dumps(facts, indent=2) if as_json else _as_text(facts))
    try:
        require_acting_policy(opened.agent)
    except MissingInformation:
        return


def _as_text(facts: dict[str, Any]) -> str:
    lines = _rows(
        ("converted" if facts["converted"] else "checkpoint", facts["path"]),
        ("also read", "\n".join(file for file in facts["files"] if file != facts["path"]) or None),
        ("release", f"Ray {facts['release']}" if facts["release"] else "unknown"),
        ("algorithm", facts["algorithm"] or "unknown"),
        ("iteration", facts["iteration"]),
        *(("note", note) for note in facts["notes"]),
    )
    for policy_id, policy in facts["policies"].items():
        lines += ["", f"policy {printable(policy_id)}: {'ready' if policy['can_act'] else 'cannot act'}"]
        shapes = policy["state_shapes"]
        rows = _rows(
            ("network", policy["network"] or "unknown"),
            ("framework", policy["framework"]),
            ("parameters", f"{policy['parameters']:,}"),
            ("observations", policy["observation_space"] or "unknown"),
            ("actions", policy["action_space"] or "unknown"),
            ("state", None if shapes is None else ", ".join(map(str, shapes)) or "none"),
            ("filter", policy["filter"] or "none"),
            ("settings", _settings(policy["settings"])),
            ("missing", policy["missing"]),
            ("problem", policy["problem"]),
        )
        lines += [f"  {row}" for row in rows]
    if facts["command"]:
        blanks = ", with what is in <angle brackets> filled in" if "<" in facts["command"] else ""
        lines += ["", f"Next, run this{blanks}:", f"  {printable(facts['command'])}"]
    return "\n".join(lines)


def _settings(settings: dict[str, dict[str, Any]]) -> str | None:
    shown = {f"{name} = {json.dumps(each['value'])[:200]}": each["source"] for name, each in settings.items()}
    return "\n".join(f"{setting:<44} ({source})" for setting, source in shown.items()) or None


def _rows(*pairs: tuple[str, object]) -> list[str]:
    return [
        f"{label if index == 0 else '':<14}{printable(line)}"
        for label, value in pairs
        if value is not None
        for index, line in enumerate(str(value).split("\n"))
    ]
