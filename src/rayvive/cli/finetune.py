"""`rayvive finetune`."""

from __future__ import annotations

import json
import logging
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import click

from rayvive import rllib
from rayvive.cli.evaluate import json_object
from rayvive.cli.hints import load_options_except

if TYPE_CHECKING:
    from rayvive.evaluation.report import Estimate

_COUNT = click.IntRange(min=0)
_PYTHON_WORDS = {"True": True, "False": False, "None": None}


def _settings(context: click.Context, parameter: click.Parameter, entries: tuple[str, ...]) -> dict[str, Any]:
    settings = {}
    for entry in entries:
        name, equals, text = (part.strip() for part in entry.partition("="))
        if not (name and equals and text) or name in settings:
            raise click.BadParameter(f"{entry!r}: give each setting once, as KEY=VALUE, such as lr=1e-4.")
        settings[name] = _value(text)
    return settings


def _value(text: str) -> Any:
    for parse in (json.loads, float):  # `float` reads "inf" and ".5"
        with suppress(ValueError, RecursionError):
            return parse(text)
    return _PYTHON_WORDS.get(text, text)


@click.command("finetune")
@click.argument("path")
@click.option("--iterations", type=click.IntRange(min=1), required=True, metavar="N", help="Train until N.")
@click.option("-o", "--output", required=True, metavar="DIR", help="A new folder, or one to resume.")
@click.option("--env", help="A Gym id, module:factory or FILE.py:factory.  [default: the agent's own]")
@click.option("--env-config", callback=json_object, metavar="JSON", help="Its settings.")
@click.option(
    "--set", "settings", multiple=True, callback=_settings, metavar="KEY=VALUE", help="Change a setting."
)
@click.option("--policy", multiple=True, metavar="[AGENT=]ID", help="Who plays. A new ID starts untrained.")
@click.option("--frozen", multiple=True, metavar="ID", help="A policy that acts and is not trained.")
@click.option("--workers", type=_COUNT, metavar="N", help="Processes that sample.  [default: as saved]")
@click.option("--gpus", type=_COUNT, default=0, metavar="N", help="Learn on this many GPUs.")
@click.option("--address", help="Train on a cluster: HOST:PORT, ray://HOST:PORT or auto.")
@click.option(
    "--episodes", type=_COUNT, default=20, show_default=True, metavar="N", help="Played before and after."
)
@load_options_except("env")
def finetune_command(path: str, output: str, iterations: int, hints: dict[str, Any], **options: Any) -> None:
    """Train an agent on with today's RLlib, from its weights and its saved settings.

    DIR gets the latest checkpoint, which every command opens, a learning curve and TensorBoard events.
    After an interruption, the same command resumes.

    \b
    Example:
      rayvive finetune my_trial --iterations 50 -o tuned
      rayvive finetune my_trial --script 'train.py --layout small' --set lr=1e-4 --iterations 50 -o tuned
    """
    finetune = rllib.finetune
    logging.getLogger("ray").setLevel(logging.ERROR)
    logging.getLogger("ray.rllib").setLevel(logging.ERROR)

    def report(row: dict[str, float]) -> None:
        mean = (
            f"return {row['episode_return_mean']:.5g}" if "episode_return_mean" in row else "no episode ended"
        )
        steps = f"{row['timesteps_total']:,} steps, {row['steps_per_second']:,.0f} a second"
        click.echo(f"Iteration {row['training_iteration']} of {iterations}: {mean} ({steps})", err=True)

    try:
        outcome = finetune(path, output, iterations, on_iteration=report, **options, **hints)
    except KeyboardInterrupt:
        click.echo("Interrupted. The same command resumes from the last checkpoint.", err=True)
        raise
    for label, estimate in (("before", outcome.before), ("after", outcome.after)):
        if estimate:
            click.echo(f"Return {label}: {_with_interval(estimate)}")
    click.echo(f"Saved in {output}")


def _with_interval(estimate: Estimate) -> str:
    interval = " (95% interval {:.5g} to {:.5g})".format(*estimate.interval) if estimate.interval else ""
    return f"{estimate.mean:.5g}{interval}"
