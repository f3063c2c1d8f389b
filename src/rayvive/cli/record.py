"""`rayvive record`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from rayvive.cli.hints import Command, load_options
from rayvive.errors import printable

_OPTIONS = [
    click.option(
        "--stack",
        metavar="auto|FOLDER",
        help="`auto` makes and caches the old stack that the checkpoint calls for, with no Docker. "
        "Or a folder that `rayvive stack` made.",
    ),
    click.option(
        "--python", metavar="PROGRAM", help="An interpreter with the old Ray, instead of the image."
    ),
    click.option(
        "--image", metavar="TAG", help="The legacy image.  [default: rayvive:legacy-<architecture>]"
    ),
    click.option(
        "--steps", type=click.IntRange(1, 100_000), default=24, show_default=True, help="For each policy."
    ),
    click.option(
        "--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True, help="Of the inputs."
    ),
]


def recording_options(command: Command) -> Command:
    for option in reversed(_OPTIONS):
        command = option(command)
    return command


def show_progress(line: str) -> None:
    click.echo(printable(line), err=True)


@click.command("record")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", metavar="FOLDER", required=True, type=click.Path(path_type=Path), help="The new case."
)
@recording_options
@load_options
def command(
    path: Path,
    output: Path,
    stack: str | None,
    python: str | None,
    image: str | None,
    steps: int,
    seed: int,
    hints: dict[str, Any],
) -> None:
    """Record what an agent computes on the real old Ray.

    The result is a case that `rayvive smoke` replays on any machine. The old Ray runs with no network, in
    the legacy image unless you choose another place.

    \b
    Example:
      rayvive record ~/ray_results/PPO/my_trial --stack auto --model-file my_model.py -o cases/my_agent
    """
    from rayvive.recorder.record import record
    from rayvive.recorder.stacks import find_stack

    old_stack = find_stack(python, image, stack, show_progress)
    case = record(path, output, old_stack, steps=steps, seed=seed, progress=show_progress, **hints)
    for policy_id, recording in case.recordings.items():
        inputs = case.details["policies"][policy_id]["inputs"]
        click.echo(
            printable(f"{policy_id}: {recording.steps} steps of {inputs} on Ray {case.details['ray']}")
        )
    click.echo(printable(f"Wrote {output}"))
