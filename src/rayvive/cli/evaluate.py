"""`rayvive evaluate`."""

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
def command(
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

    from rayvive.evaluation.session import evaluate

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
