"""`rayvive rollout`."""

from __future__ import annotations

from typing import Any

import click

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
def command(checkpoint: str, release: str | None, modules: tuple[str, ...], **flags: Any) -> None:
    """Play a checkpoint as `rllib rollout` and `rllib evaluate` did, with their flags.

    \b
    Example:
      rayvive rollout checkpoint_50/checkpoint-50 --run PPO --episodes 3 --no-render
    """
    from rayvive.compat.script import run_rollout

    run_rollout(checkpoint, release, modules, flags)
