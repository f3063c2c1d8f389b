"""`rayvive evaluate` and `rayvive rollout`."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING, Any

import click

from rayvive.cli.hints import Command, load_options_except
from rayvive.compat.rollout_flags import FLAGS
from rayvive.envs.user_code import hard_exit_fails, import_once, read_source, report_failures

if TYPE_CHECKING:
    from rayvive.evaluation.report import Report

_POSITIVE = click.IntRange(min=1)


def json_object(context: click.Context, parameter: click.Parameter, text: str | None) -> Any:
    """Parse the value of `--env-config`."""
    from rayvive.checkpoint import config_from_json

    if text is not None and not text.lstrip().startswith("{"):
        raise click.BadParameter("""give a JSON object, such as '{"size": 8}'.""")
    return None if text is None else config_from_json(text, "--env-config")


@click.command()
@click.argument("path")
@click.option("--env", help="A Gym id, module:factory or FILE.py:factory.  [default: the config's id]")
@click.option(
    "--env-config",
    callback=json_object,
    metavar="JSON",
    help="Settings to merge into the saved ones; '{}' for none.",
)
@click.option("--episodes", type=_POSITIVE, default=20, show_default=True, metavar="N")
@click.option("--seed", type=click.IntRange(min=0), default=0, show_default=True, metavar="N")
@click.option("--explore/--greedy", default=False, help="Sample actions, or take the best (the default).")
@click.option("--max-steps", type=_POSITIVE, metavar="N", help="Cut each episode short after so many.")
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

    The environment gets the saved settings and horizon, and supplies the spaces that the agent's files
    lack. The result depends on the seed alone, here or on any number of workers.

    \b
    Example:
      rayvive evaluate my_trial --video playing.mp4
      rayvive evaluate my_trial --env CartPole-v1 --episodes 100 -o returns.json --plot returns.png
    """
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from rayvive.evaluation.evaluate import evaluate
    from rayvive.evaluation.report import RULE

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
        with bar, hard_exit_fails():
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
            can_draw = "utf" in (sys.stdout.encoding or "").lower()
            click.echo(str(report) if can_draw else str(report).replace(RULE, "-"))


def _rollout_options(command: Command) -> Command:
    for flag in reversed(FLAGS):
        kind = click.IntRange(min=0) if flag.metavar == "N" else str
        value: dict[str, Any] = {"metavar": flag.metavar, "type": kind, "default": flag.default}
        options = value if flag.metavar else {"is_flag": True}
        command = click.option(*flag.names.split(), help=flag.help, hidden=not flag.help, **options)(command)
    return command


@click.command("rollout")
@click.argument("checkpoint")
@_rollout_options
@click.option(
    "--release", metavar="VERSION", help="The Ray that saved the agent, if the files leave it open."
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
    from rayvive import compat
    from rayvive.loading import read_agent

    source = read_agent(checkpoint, release=release)
    compat.install(release if source.converted and release else source.release)
    for name in modules:
        with report_failures(f"--import {name} failed:"):
            import_once(name, read_source(name) if name.endswith(".py") else None)

    from rayvive.compat import rollout  # the trainers take their defaults from the installed release

    with hard_exit_fails():
        rollout.run(checkpoint, **flags)
