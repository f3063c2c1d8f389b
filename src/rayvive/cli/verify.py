"""`rayvive verify`."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from rayvive.cli.hints import load_options
from rayvive.cli.record import recording_options, show_progress
from rayvive.errors import CheckFailed, printable


@click.command("verify")
@click.argument("path", type=click.Path(path_type=Path))
@click.option(
    "-o", "--output", metavar="FOLDER", type=click.Path(path_type=Path), help="Keep the recording here."
)
@recording_options
@load_options
def command(
    path: Path,
    output: Path | None,
    stack: str | None,
    python: str | None,
    image: str | None,
    steps: int,
    seed: int,
    hints: dict[str, Any],
) -> None:
    """Check that an agent acts here as it does on the real old Ray.

    Records it as `rayvive record` does, replays that, and reports the largest error and the first step that
    differs.

    \b
    Example:
      rayvive verify ~/ray_results/PPO/my_trial --stack auto --model-file my_model.py
    """
    from rayvive.recorder.record import verify
    from rayvive.recorder.stacks import find_stack

    old_stack = find_stack(python, image, stack, show_progress)
    case, comparisons = verify(path, output, old_stack, hints, steps=steps, seed=seed, progress=show_progress)
    for policy_id, comparison in comparisons.items():
        inputs = case.details["policies"][policy_id]["inputs"]
        summary = (
            f"{policy_id}: against Ray {case.details['ray']} on {inputs}, "
            f"largest error {comparison.largest_error:.1e} over {comparison.steps} steps"
        )
        if comparison.matches:
            click.echo(printable(f"ok    {summary}; no step differs"))
        else:
            click.echo(printable(f"FAIL  {summary}; first difference at {comparison.first_difference}"))
    if not all(comparison.matches for comparison in comparisons.values()):
        raise CheckFailed(
            f"{path}: rayvive does not compute what the old Ray does. Until that is explained, run this "
            "agent on the old Ray; -o keeps the recording for a bug report."
        )
