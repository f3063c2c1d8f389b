"""`rayvive evaluate`.

`rayvive rollout`.
"""

from __future__ import annotations

import json
import sys
from typing import TYPE_CHECKING, Any

import click

from rayvive.cli.hints import load_options_except
from rayvive.errors import printable

if TYPE_CHECKING:
    from rayvive.evaluation.report import Report

_POSITIVE = click.IntRange(min=1)


def _json_object(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    if text is None:
        return None
    try:
        if isinstance(value := json.loads(text), dict):
            return value
    except (ValueError, RecursionError):
        pass
    raise click.BadParameter("""give a JSON object, such as '{"size": 8}'.""")


@click.command()
@click.argument("path")
@click.option("--env", help="A Gym id, module:factory or FILE.py:factory.  [default: the config's id]")
@click.option("--env-config", callback=_json_object, metavar="JSON", help="Its settings.")
@click.option("--episodes", type=_POSITIVE, default=20, show_default=True, metavar="N")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, metavar="N")
@click.option("--explore/--greedy", default=False, help="Sample actions, or take the best (the default).")
@click.option("--max-steps", type=_POSITIVE, default=100_000, show_default=True, metavar="N")
@click.option("--policy", "policies", multiple=True, metavar="[AGENT=]ID", help="Who plays; may be repeated.")
@click.option("--workers", type=_POSITIVE, default=1, metavar="N", help="Play in this many processes.")
@click.option("--address", help="Play as Ray tasks: HOST:PORT, ray://HOST:PORT, auto or local.")
@click.option("--json", "as_json", is_flag=True, help="Print the report as JSON, not as a table.")
@click.option("-o", "--output", metavar="FILE.json", help="Keep the report in this file too.")
@click.option("--plot", metavar="FILE.png", help="Draw the returns (PNG, SVG or PDF).")
@click.option("--gif", metavar="FILE.gif", help="Save the start of the first episode.")
@click.option("--video", metavar="FILE.mp4", help="Record the first episode.")
@click.option("--render", is_flag=True, help="Watch the episodes in a window.")
@load_options_except("env")
def evaluate_command(
    path: str, hints: dict[str, Any], policies: tuple[str, ...], as_json: bool, **options: Any
) -> None:
    """Play seeded episodes, and report the mean return with its confidence interval.

    The result depends on the seed alone, here or on any number of workers. The environment supplies
    the spaces that the agent's files lack.

    \b
    Example:
      rayvive evaluate my_trial --video playing.mp4
      rayvive evaluate my_trial --env CartPole-v1 --episodes 100 -o returns.json --plot returns.png
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from rayvive.evaluation.evaluate import evaluate

    console = Console(file=sys.stderr)
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    bar = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    task, total = bar.add_task("Playing", total=options["episodes"]), options["episodes"]
    report: Report | None = None

    def advance(so_far: Report) -> None:
        """A bar on a terminal, and otherwise a line for each tenth."""
        nonlocal report
        report, done = so_far, len(so_far.finished)
        bar.update(task, completed=done)
        if not console.is_terminal and done * 10 // total > (done - 1) * 10 // total:
            click.echo(f"{done} of {total} episodes", err=True)

    try:
        with bar:
            evaluate(path, policy=policies, on_episode=advance, **options, **hints)
    except KeyboardInterrupt:
        click.echo(
            f"Interrupted after {len(report.finished) if report else 0} of {total} episodes.", err=True
        )
        raise
    finally:
        if report and as_json:
            click.echo(report.to_json(), nl=False)
        elif report:
            _print_table(report)


def _print_table(report: Report) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    count = (
        len(report.finished) if report.is_complete else f"{len(report.finished)} of {report.episodes_asked}"
    )
    noun = "episode" if report.episodes_asked == 1 else "episodes"
    how = "sampled" if report.explore else "greedy"
    click.echo(printable(f"{report.env}: {count} {noun}, {how} actions, seed {report.seed}"))
    table = Table("", box=box.SIMPLE_HEAD, show_edge=False)
    for heading in ("mean", "95% interval", "s.d.", "min", "max"):
        table.add_column(heading, justify="right", overflow="fold")
    by_agent = [(f"  {printable(agent)}", estimate) for agent, estimate in report.by_agent().items()]
    for label, row in (("return", report.total()), *by_agent, ("steps", report.length())):
        interval = "-" if row.interval is None else "{:.5g} to {:.5g}".format(*row.interval)
        stdev = "-" if row.stdev is None else f"{row.stdev:.3g}"
        table.add_row(Text(label), f"{row.mean:.5g}", interval, stdev, f"{row.min:.5g}", f"{row.max:.5g}")
    Console().print(table)


_COUNT = click.IntRange(min=0)


@click.command("rollout")
@click.argument("checkpoint")
@click.option("--run", "--algo", "run", metavar="NAME", help="The algorithm, where the files do not tell it.")
@click.option(
    "--env", metavar="ID", help="A Gym id, a registered name or a class's dotted path.  [default: as saved]"
)
@click.option("--config", default="{}", metavar="JSON", help="Settings to lay over the saved ones.")
@click.option(
    "--steps", type=_COUNT, default=10000, show_default=True, help="Stop after so many; 0 for no limit."
)
@click.option("--episodes", type=_COUNT, default=0, help="Stop after so many.")
@click.option("--out", metavar="FILE", help="Write the steps of each episode to this pickle.")
@click.option("--save-info", is_flag=True, help="Keep each step's info too.")
@click.option("--use-shelve", is_flag=True, help="Write a shelf, an episode at a time.")
@click.option("--track-progress", is_flag=True, help="Keep a progress file beside --out.")
@click.option("--render", is_flag=True, help="Show the environment, which is the default before Ray 1.7.")
@click.option("--no-render", is_flag=True, help="Do not show it.")
@click.option("--video-dir", hidden=True)
@click.option("--monitor", is_flag=True, hidden=True)
@click.option("--local-mode", is_flag=True, hidden=True)
@click.option(
    "--release", metavar="VERSION", help="The Ray that saved the agent, where the files leave it open."
)
@click.option(
    "--import",
    "modules",
    metavar="FILE.py",
    multiple=True,
    help="A file or module to run first, which registers the environment or the model.",
)
def rollout_command(checkpoint: str, release: str | None, modules: tuple[str, ...], **flags: Any) -> None:
    """Play a checkpoint as `rllib rollout` and `rllib evaluate` did, with their flags.

    \b
    Example:
      rayvive rollout checkpoint_50/checkpoint-50 --run PPO --episodes 3 --no-render
    """
    from rayvive.compat.script import run_rollout

    run_rollout(checkpoint, release, modules, flags)
