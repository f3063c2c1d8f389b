"""The commands `record`, `verify` and `smoke`."""

from __future__ import annotations

import platform
import sys
from pathlib import Path
from typing import Any

import click

from rayvive._version import __version__
from rayvive.cli.hints import Command, load_options
from rayvive.errors import CheckFailed, RayviveError, printable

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
@click.argument("path")
@click.option(
    "-o", "--output", metavar="FOLDER", required=True, type=click.Path(path_type=Path), help="The new case."
)
@recording_options
@load_options
def record_command(
    path: str,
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
    from rayvive.real_ray.verify.record import record
    from rayvive.real_ray.verify.recorders import find_stack

    old_stack = find_stack(python, image, stack, show_progress)
    case = record(path, output, old_stack, steps=steps, seed=seed, progress=show_progress, **hints)
    for policy_id, recording in case.recordings.items():
        inputs = case.details["policies"][policy_id]["inputs"]
        click.echo(
            printable(f"{policy_id}: {recording.steps} steps of {inputs} on Ray {case.details['ray']}")
        )
    click.echo(printable(f"Wrote {output}"))


@click.command("verify")
@click.argument("path")
@click.option(
    "-o", "--output", metavar="FOLDER", type=click.Path(path_type=Path), help="Keep the recording here."
)
@recording_options
@load_options
def verify_command(
    path: str,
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
    differs. It says `same` instead of `ok` where the old Ray had to be told something that it cannot check.

    \b
    Example:
      rayvive verify ~/ray_results/PPO/my_trial --stack auto --model-file my_model.py
    """
    from rayvive.checkpoint import shown_location
    from rayvive.real_ray.verify.record import verify
    from rayvive.real_ray.verify.recorders import find_stack

    old_stack = find_stack(python, image, stack, show_progress)
    case, comparisons = verify(path, output, old_stack, hints, steps=steps, seed=seed, progress=show_progress)
    for policy_id, comparison in comparisons.items():
        verdict = "FAIL" if not comparison.agrees else "same" if case.assumptions else "ok"
        against = f"Ray {case.details['ray']} on {case.details['policies'][policy_id]['inputs']}"
        click.echo(printable(f"{verdict:<4}  {policy_id}: against {against}, {comparison}"))
    if case.assumptions:
        click.echo(printable(f"Not checked, since both sides were told it: {', '.join(case.assumptions)}."))
    if not all(comparison.agrees for comparison in comparisons.values()):
        raise CheckFailed(
            f"{shown_location(path)}: rayvive does not compute what the old Ray does. Until that is "
            "explained, run this agent on the old Ray; -o keeps the recording for a bug report."
        )


@click.command("smoke")
@click.argument("folders", metavar="FOLDER...", nargs=-1, required=True, type=click.Path(path_type=Path))
@load_options
def smoke_command(folders: tuple[Path, ...], hints: dict[str, Any]) -> None:
    """Replay recorded cases, and compare with what the old Ray computed.

    A case is a folder with case.json, agent/ and expected/. If it has a models.py, that file is run.

    \b
    Example:
      rayvive smoke agents
    """
    from rayvive.real_ray.verify import find_cases

    cases = find_cases(folders)
    machine = f"{platform.system()} {platform.machine()}"
    click.echo(f"rayvive {__version__}, Python {platform.python_version()}, {machine}")
    statuses = [_check(folder, hints) for folder in cases]
    click.echo(f"{statuses.count(0)} of {len(cases)} cases pass")
    # An agent that acts differently outranks one that does not load.
    sys.exit(min((status for status in statuses if status), default=0))


def _check(folder: Path, hints: dict[str, Any]) -> int:
    from rayvive.real_ray.verify import load_case_agent, read_case, replay_case

    name = printable(folder.resolve().name)
    try:
        case = read_case(folder)
        comparisons = replay_case(case, load_case_agent(case, **hints))
        for policy_id, comparison in comparisons.items():
            if not comparison.agrees:
                largest = f"largest error {comparison.largest_error:.2g}"
                raise CheckFailed(f"policy {policy_id!r}, {comparison.first_difference}; {largest}")
    except RayviveError as error:
        click.echo(f"FAIL  {name}: {error}")
        return error.exit_status
    click.echo(f"ok    {name}: largest error {max(c.largest_error for c in comparisons.values()):.1e}")
    return 0
